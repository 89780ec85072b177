// Requests from the page. They wait for a token if the server wants one.
import { byId, say } from "./dom";
import { type Query, send, Unauthorized } from "./http";

let asking: Promise<void> | undefined;

export function token(): string | null {
  return sessionStorage.getItem("token");
}

/** Relative, so that the page also works behind a proxy that adds a path. */
export function urlOf(route: string): string {
  return new URL(`v1/${route}`, location.href).href;
}

function askForToken(): Promise<void> {
  const dialog = byId<HTMLDialogElement>("sign-in");
  if (token()) say(byId("token-note"), new Error("The server did not accept that token."));
  dialog.showModal();
  byId("token-form").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", byId<HTMLInputElement>("token").value.trim());
    dialog.close();
  };
  return new Promise((resolve) => {
    dialog.onclose = () => {
      asking = undefined;
      resolve();
    };
  });
}

export async function request(route: string, query?: Query): Promise<Response> {
  for (;;) {
    const used = token();
    try {
      return await send(urlOf(route), used, query);
    } catch (error) {
      if (!(error instanceof Unauthorized)) throw error;
      if (used !== token()) continue;
      asking ??= askForToken();
      await asking;
    }
  }
}

export async function read<T>(route: string, query?: Query): Promise<T> {
  return (await request(route, query)).json();
}
