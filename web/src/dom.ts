// Everything shown goes through these, as text. Nothing in the page parses HTML.

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element as T;
}

export function make<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

export function button(label: string, onClick: () => void): HTMLButtonElement {
  return Object.assign(make("button", label), { type: "button", onclick: onClick });
}

export function setPressed(id: string, pressed: boolean): void {
  byId(id).setAttribute("aria-pressed", String(pressed));
}

/** Shows a text, or an error's message as a warning. */
export function say(element: HTMLElement, what: unknown): void {
  element.textContent = what instanceof Error ? what.message : String(what);
  element.classList.toggle("failed", what instanceof Error);
}

export function count(number: number, noun?: string): string {
  const digits = Math.round(number).toLocaleString("en-US");
  return noun ? `${digits} ${noun}${number === 1 ? "" : "s"}` : digits;
}

export function utc(time: number | string): string {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
