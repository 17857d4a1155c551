import { type Child, fill, h, styled } from "./dom";

const box = h("div.tooltip");

export function tooltipHide(): void {
  box.remove();
}

/** Shows what `describe` gives for the point under the pointer, in the element's own pixels. */
export function tooltipAttach(element: HTMLElement, describe: (x: number, y: number) => Child): void {
  element.addEventListener("pointerleave", tooltipHide);
  element.addEventListener("pointermove", (event) => {
    const { left, top } = element.getBoundingClientRect();
    const content = describe(event.clientX - left, event.clientY - top);
    if (!content) return tooltipHide();
    document.body.append(fill(box, content));
    const below = event.clientY + 18;
    styled(box, {
      left: `${Math.max(0, Math.min(event.clientX + 12, innerWidth - box.offsetWidth - 8))}px`,
      top: `${below + box.offsetHeight < innerHeight ? below : event.clientY - box.offsetHeight - 8}px`,
    });
  });
}
