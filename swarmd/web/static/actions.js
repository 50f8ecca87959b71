// Sends each form with `data-post` to the API as JSON, and says how it went.

import { refresh } from "./live.js";
import { askForToken, post, resumed } from "./session.js";

const NOTICE_MS = 8000;
const notice = document.getElementById("notice");
let noticeTimer;

async function fileText(file) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
  } catch {
    throw new Error(`${file.name} is not UTF-8 text; save it as UTF-8 JSONL or CSV`);
  }
}

async function entriesOf(field) {
  const { name, type, value, dataset } = field;
  if (type === "file") return [[name, await fileText(field.files[0])], ["file_name", field.files[0].name]];
  if (type === "checkbox") return [[name, field.checked]];
  if (type === "radio") return field.checked ? [[name, value]] : [];
  // A vote names the revision whose diff is on the page, whatever has come since.
  if ("fromShown" in dataset) return [[name, document.querySelector("[data-shown]").dataset.shown]];
  if ("list" in dataset) return [[name, value.split(/[\s,]+/).filter(Boolean)]];
  if (value === "") return "null" in dataset ? [[name, null]] : [];
  return [[name, type === "number" ? Number(value) : value]];
}

async function bodyOf(form, button) {
  const only = button?.dataset.only?.split(" ");
  const fields = [...form.elements].filter((field) =>
    field instanceof HTMLButtonElement
      ? field === button
      : field.type === "hidden" || field.offsetParent !== null,
  );
  const wanted = fields.filter(({ name }) => name && (!only || only.includes(name)));
  return Object.fromEntries((await Promise.all(wanted.map(entriesOf))).flat());
}

function describe(answer) {
  const proposal = "revision" in answer && "state" in answer ? answer : answer.proposal;
  if (proposal?.state === "merged") return ["Done: the change has landed.", proposal];
  if (proposal?.state === "open") return ["Proposed. It now waits for votes.", proposal];
  if (proposal) return [`The proposal is ${proposal.state}.`, proposal];
  if ("config" in answer) return ["Nothing has changed."];
  if ("logit_change" in answer) {
    const change = answer.logit_change.toPrecision(3);
    const fits = `It fits: rank ${answer.rank}, and logits change by up to ${change}.`;
    return [[fits, ...answer.warnings.map((warning) => `Warning: ${warning}.`)].join(" ")];
  }
  if ("gate" in answer) return [`Recorded. The gate is ${answer.gate.passed ? "" : "not "}passed.`];
  if (answer.notes) return [answer.notes.at(-1) ?? "Sent."];
  return [answer.state === "cancelled" ? "Cancelled." : "Started."];
}

function tell(kind, text, proposal) {
  const message = document.createElement("p");
  for (const [at, textContent] of text.split("`").entries()) {
    message.append(Object.assign(document.createElement(at % 2 ? "code" : "span"), { textContent }));
  }
  notice.replaceChildren(message);
  if (proposal && proposal.state !== "merged") {
    const href = `/proposals/${proposal.name}`;
    notice.append(Object.assign(document.createElement("a"), { href, textContent: "Show it" }));
  }
  const close = Object.assign(document.createElement("button"), { textContent: "Dismiss" });
  close.addEventListener("click", () => notice.replaceChildren());
  notice.append(close);
  notice.className = kind;
  clearTimeout(noticeTimer);
  if (kind === "good") noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  const { post: path, confirm: question } = { ...form.dataset, ...button?.dataset };
  if (!path) return;
  event.preventDefault();
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  notice.replaceChildren();
  try {
    await resumed;
    const answer = await post(path, await bodyOf(form, button));
    // Under a busy hub, refreshing may never rest.
    await Promise.race([refresh(), new Promise((resolve) => setTimeout(resolve, 500))]);
    if ("clears" in form.dataset) form.reset();
    tell("good", ...describe(answer));
  } catch (error) {
    if (error.code === "unauthorized") askForToken();
    else tell("bad", error instanceof TypeError ? "The daemon does not answer; see `swarmd status`." : error.message);
  } finally {
    form.ariaBusy = null;
  }
});
