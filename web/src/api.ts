// Requests from the page. They wait for a token if the server wants one.
import { byId, say } from "./dom";
import { Failure, noAnswer, type Options, type Query, send } from "./http";

let asking: Promise<void> | undefined;

export function token(): string | null {
  return sessionStorage.getItem("token");
}

/** Relative, so that the page also works behind a proxy that adds a path. */
export function urlOf(route: string): string {
  return new URL(`v1/${route}`, location.href).href;
}

export function objectRoute({ kind, id }: { kind: string; id: string }): string {
  return `objects/${encodeURIComponent(kind)}/${encodeURIComponent(id)}`;
}

function askForToken(note: string | Error): Promise<void> {
  const [dialog, field] = [byId<HTMLDialogElement>("sign-in"), byId<HTMLInputElement>("token")];
  say(byId("token-note"), note);
  field.value = "";
  dialog.showModal();
  byId("token-form").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", field.value.trim());
    dialog.close();
  };
  return new Promise((resolve) => {
    dialog.onclose = () => {
      asking = undefined;
      resolve();
    };
  });
}

export async function request(route: string, query?: Query, options: Options = {}): Promise<Response> {
  for (;;) {
    const used = token();
    try {
      return await send(urlOf(route), used, query, options);
    } catch (error) {
      const isChange = options.method === "PUT" || options.method === "DELETE";
      if (!(error instanceof Failure && (error.status === 401 || (error.status === 403 && isChange)))) throw error;
      if (used !== token()) continue;
      const refusal = new Error(`The server did not accept that token: ${error.message}.`);
      asking ??= askForToken(used ? refusal : "A read token is enough. It is kept until this tab closes.");
      await asking;
      if (isChange && used === token()) throw error;
    }
  }
}

export async function read<T>(route: string, query?: Query, options?: Options): Promise<T> {
  return JSON.parse(await readText(route, query, options));
}

export async function readText(route: string, query?: Query, options?: Options): Promise<string> {
  return (await request(route, query, options)).text().catch(noAnswer);
}
