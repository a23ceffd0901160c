// Keeps the token, for this tab or for all of them.

const TOKEN = "trainshed.token";
/**
 * When somebody last signed out. A tab's own token counts only while the tab's copy of this is the current one,
 * so signing out also reaches a tab that the browser has put to sleep.
 */
const SIGNED_OUT = "trainshed.signed-out";

export const token = {
  onchange: null,
  get value() {
    if (sessionStorage.getItem(SIGNED_OUT) !== localStorage.getItem(SIGNED_OUT)) sessionStorage.clear();
    return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
  },
  keep(value, { acrossTabs }) {
    const signedOut = localStorage.getItem(SIGNED_OUT);
    if (signedOut) sessionStorage.setItem(SIGNED_OUT, signedOut);
    (acrossTabs ? localStorage : sessionStorage).setItem(TOKEN, value);
    token.onchange();
  },
  forget() {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN);
    token.onchange();
  },
  signOut() {
    localStorage.setItem(SIGNED_OUT, Date.now());
    token.forget();
  },
};

window.addEventListener("storage", ({ key }) => [TOKEN, SIGNED_OUT, null].includes(key) && token.onchange());
