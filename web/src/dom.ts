// Everything shown goes through these, as text. Nothing in the page parses HTML.
import * as state from "./state";

export function byId<T extends Element = HTMLElement>(id: string): T {
  const element: Element | null = document.getElementById(id);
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

/** An entry of a list, with a fainter second line. */
export function entry(label: string, detail: string, onClick: () => void): HTMLButtonElement {
  const element = button(label, onClick);
  element.append(make("small", detail));
  return element;
}

export function setPressed(id: string, pressed: boolean): void {
  byId(id).setAttribute("aria-pressed", String(pressed));
}

/** Shows a text, or an error's message as a warning. The same text again would end a selection in it. */
export function say(element: HTMLElement, what: unknown): void {
  const text = what instanceof Error ? what.message : String(what);
  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("failed", what instanceof Error);
}

/** Keeps a field and a key of the state equal. `usual` is shown while the key has no value. */
export function bind(id: string, key: state.Key, usual = ""): void {
  const field = byId<HTMLInputElement | HTMLSelectElement>(id);
  field.onchange = () => state.set({ [key]: field.value.trim() });
  state.watch([key], () => {
    const value = state.get(key) ?? usual;
    if (field instanceof HTMLSelectElement) offer(id, [value]);
    field.value = value;
  });
}

/** Adds the choices that a menu lacks. None is taken away, so an open menu stays as it is. */
export function offer(id: string, choices: string[]): void {
  const menu = byId<HTMLSelectElement>(id);
  const known = new Set(Array.from(menu.options, (option) => option.value));
  menu.append(...choices.filter((choice) => !known.has(choice)).map((choice) => new Option(choice, choice)));
}

export function count(number: number, noun?: string): string {
  const digits = Math.round(number).toLocaleString("en-US");
  return noun ? `${digits} ${noun}${number === 1 ? "" : "s"}` : digits;
}

export function sum(values: number[]): number {
  return values.reduce((a, b) => a + b, 0);
}
