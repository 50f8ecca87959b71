// Makes one element like another in place, so that focus, typing and scrolling survive.

// What the reader or a script has set, and the server knows nothing of.
const OWN_ATTRIBUTES = new Set(["open", "aria-busy"]);

const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
const presetOf = (select) => select.querySelector("[selected]")?.value;

export function morph(present, wanted) {
  if (present.hasAttribute("data-kept") || present.isEqualNode(wanted)) return;
  const keepsValue =
    present instanceof HTMLSelectElement &&
    (present.chosen || presetOf(present) === presetOf(wanted));
  const value = present.value;
  copyAttributes(present, wanted);
  morphChildren(present, wanted);
  if (keepsValue && [...present.options].some((option) => option.value === value)) {
    present.value = value;
  }
}

function copyAttributes(present, wanted) {
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (OWN_ATTRIBUTES.has(name) || value === present.getAttribute(name)) continue;
    if (value === null) present.removeAttribute(name);
    else present.setAttribute(name, value);
  }
}

// Only elements are matched. Text is put in afresh where it differs, so that no element has to
// move for it: one that moves loses its focus.
function morphChildren(present, wanted) {
  const spare = Map.groupBy(present.children, keyOf);
  const children = [...wanted.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = present.firstChild;
  const advance = () => (next = next.nextSibling);
  for (const child of children) {
    while (next instanceof Text && !next.isEqualNode(child)) {
      const stale = next;
      advance();
      stale.remove();
    }
    if (next === child || next instanceof Text) advance();
    else present.insertBefore(child, next);
  }
  while (next) {
    const stale = next;
    advance();
    stale.remove();
  }
}

document.addEventListener("change", (event) => (event.target.chosen = true));
document.addEventListener("reset", (event) => {
  for (const field of event.target.elements) field.chosen = false;
});
