// Calls the public API. The token travels only in the Authorization header.

const TOKEN_KEY = "trainshed.token";
const ROOT = new URL("../v1/", import.meta.url);

export const token = {
  onchange: null,
  get value() {
    return sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
  },
  keep(value, { acrossTabs }) {
    (acrossTabs ? localStorage : sessionStorage).setItem(TOKEN_KEY, value);
    token.onchange();
  },
  forget() {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
    token.onchange();
  },
};

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    /** Whether asking again would get the same answer. */
    this.isLasting = status < 500 && status !== 429;
  }
}

export async function request(path, { query = {}, bearer = token.value, ...options } = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(query);
  const headers = { Authorization: `Bearer ${bearer}` };
  const response = await fetch(url, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  // A proxy's error page is no problem document.
  const problem = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  if (response.status === 401 && bearer === token.value) token.forget();
  throw new Refusal(response.status, problem.detail);
}

export async function get(path, query, signal) {
  return (await request(path, { query, signal })).json();
}

/** A link cannot carry the token, so the file is fetched first and then handed to the browser. */
export async function download(path, { query, name } = {}) {
  const response = await request(path, { query });
  const offered = response.headers.get("Content-Disposition")?.match(/filename\*=UTF-8''(.*)/)[1];
  const link = document.createElement("a");
  link.download = name ?? decodeURIComponent(offered);
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
