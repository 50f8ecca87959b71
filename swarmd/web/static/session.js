// The token. It stays in this origin's storage and travels in a header, so no other site can use it.

const dialog = document.getElementById("sign-in");
const account = document.getElementById("account");

export async function post(path, body, token = localStorage.token) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.message), { code: answer.error });
  return answer;
}

async function signIn(token) {
  const { bearer } = await post("/api/session", {}, token);
  localStorage.token = token;
  if (account?.hasAttribute("data-locked")) location.reload();
  else if (account) {
    account.textContent = bearer === "operator" ? `As ${account.dataset.name}` : "Reading only";
  }
}

export function askForToken() {
  dialog.querySelector("[role=alert]").textContent = "";
  dialog.showModal();
}

account?.addEventListener("click", askForToken);
dialog.querySelector("[data-close]").addEventListener("click", () => dialog.close());
dialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await signIn(event.target.token.value.trim());
    event.target.reset();
    dialog.close();
  } catch (error) {
    dialog.querySelector("[role=alert]").textContent = error.message;
  }
});

function takeTokenFromAddress() {
  const token = /^#([0-9a-f]{64})$/.exec(location.hash)?.[1];
  if (token) history.replaceState(null, "", location.pathname + location.search);
  return token;
}

function resume() {
  const token = takeTokenFromAddress() ?? localStorage.token;
  // Where cookies are refused, a locked page would reload for ever.
  const justTried = account?.hasAttribute("data-locked") && Date.now() - sessionStorage.tried < 2000;
  if (!token || justTried) return Promise.resolve();
  sessionStorage.tried = Date.now();
  return signIn(token).catch(() => {});
}

export const resumed = resume();
addEventListener("hashchange", resume);
