// A service worker that turns a request with a token into an ordinary download, which streams to disk.
//
// A page sends it the request. It answers with an address under downloads/ that gives the response, once.

const opened = new Map();

self.addEventListener("install", () => self.skipWaiting());

self.addEventListener("message", (event) => {
  if (event.data) event.waitUntil(begin(event.data).then((answer) => event.ports[0].postMessage(answer)));
});

async function begin({ url, headers }) {
  const response = await fetch(url, { headers, cache: "no-store" }).catch(() => null);
  if (!response?.ok) return null;
  const address = self.registration.scope + crypto.randomUUID();
  opened.set(address, response);
  return { address, offer: response.headers.get("Content-Disposition") };
}

self.addEventListener("fetch", (event) => {
  const [address, query] = event.request.url.split("?");
  const response = opened.get(address);
  if (!opened.delete(address)) return;
  const name = encodeURIComponent(new URLSearchParams(query).get("name")).replace(/['()*]/g, escape);
  const headers = new Headers({
    "Content-Type": "application/octet-stream",
    "Content-Disposition": `attachment; filename*=UTF-8''${name}`,
  });
  // After a proxy's compression, the length is not that of the body.
  const length = !response.headers.has("Content-Encoding") && response.headers.get("Content-Length");
  if (length) headers.set("Content-Length", length);
  event.respondWith(new Response(response.body, { headers }));
});
