// The token lasts as long as its tab. A new tab asks the open ones for it.

const KEY = "qyard.token";
const ASKING_MS = 150;
const tabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);
export const forget = () => sessionStorage.removeItem(KEY);

/** From a token or a whole sign-in link. False if it is neither. */
export function remember(text) {
  const found = text.replace(/\s/g, "").replace(/^.*token=/i, "");
  if (!/^[\w.~+/=-]+$/.test(found)) return false;
  sessionStorage.setItem(KEY, found);
  return true;
}

/** Takes a token out of the address, and so out of the history and of copied links. */
export function takeFromAddress() {
  if (!location.hash.startsWith("#token=")) return false;
  remember(location.hash);
  history.replaceState(null, "", `${location.pathname}#/`);
  return true;
}

export function signOut() {
  tabs.postMessage({ signOut: true });
  forget();
  location.reload();
}

export function askOtherTabs() {
  tabs.postMessage({ asks: true });
  return new Promise((resolve) => setTimeout(resolve, ASKING_MS));
}

tabs.onmessage = ({ data }) => {
  if (data.asks && token()) tabs.postMessage({ token: token() });
  else if (data.token && !token()) {
    remember(data.token);
    dispatchEvent(new HashChangeEvent("hashchange"));
  } else if (data.signOut && token()) {
    forget();
    location.reload();
  }
};
