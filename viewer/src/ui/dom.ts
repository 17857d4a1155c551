// Making elements. A string only ever becomes a text node or a property, so a profile's names cannot be markup.

export type Child = Node | string | false | undefined | Child[];

type Tag<Spec> = Spec extends `${infer Name}.${string}` ? Name : Spec;
type ElementOf<Spec> = Tag<Spec> extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag<Spec>] : never;

function nodesOf(children: Child[]): (Node | string)[] {
  return children.flatMap((child) => (Array.isArray(child) ? nodesOf(child) : child ? [child] : []));
}

export function fill<Parent extends Element>(parent: Parent, ...children: Child[]): Parent {
  parent.replaceChildren(...nodesOf(children));
  return parent;
}

/** `spec` is a tag and its classes, as in "p.faint.small". */
export function h<Spec extends string>(spec: Spec, ...children: Child[]): ElementOf<Spec> {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, children) as ElementOf<Spec>;
}

/** ARIA's properties go in as attributes, since Firefox before 119 does not reflect them. */
export function set<Target extends Element>(element: Target, properties: Partial<Target>): Target {
  for (const [name, value] of Object.entries(properties)) {
    if (!/^(aria|role$)/.test(name)) Object.assign(element, { [name]: value });
    else if (value !== null) element.setAttribute(name.replace("aria", "aria-").toLowerCase(), String(value));
  }
  return element;
}

export function styled<Target extends HTMLElement>(element: Target, style: Partial<CSSStyleDeclaration>): Target {
  Object.assign(element.style, style);
  return element;
}

export function titled<Target extends HTMLElement>(element: Target, title: string | undefined): Target {
  if (title) element.title = title;
  return element;
}

export function svg(tag: string, attributes: Record<string, string | number>, ...children: Child[]): SVGElement {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return fill(element, children);
}

/** A sentence in which backquotes mark code. */
export function prose(text: string): Child {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", part) : part));
}

export function button(text: string, title: string, onclick: () => void): HTMLButtonElement {
  return set(h("button", text), { title, onclick });
}

export type Option = [value: string, text: string, title?: string];

export function dropdown(label: string, onChoose: (value: string) => void): HTMLSelectElement {
  const element = set(h("select"), { ariaLabel: label, onchange: () => onChoose(element.value) });
  return element;
}

export function dropdownFill(element: HTMLSelectElement, options: Option[], chosen: string): void {
  fill(
    element,
    options.map(([value, text, title]) => titled(set(h("option", text), { value }), title)),
  ).value = chosen;
}
