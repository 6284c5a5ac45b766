// The `node` stack: the http module with its agent, or fetch.
import http from "node:http";
import https from "node:https";
import { createInterface } from "node:readline";

const options = JSON.parse(process.env.FLAKELINE_OPTIONS);
const isTls = process.env.FLAKELINE_TLS === "true";
const { method = "GET", path = "/", retries = 0, scheme = isTls ? "https" : "http" } = options;
const library = scheme === "https" ? https : http;
const body = ["POST", "PUT", "PATCH"].includes(method) ? "{}" : undefined;
const signal = () => (options.timeout ? AbortSignal.timeout(Math.ceil(options.timeout * 1000)) : undefined);

let agent = library.globalAgent;
if (options.pool === false) agent = false;
else if (options.pool_idle) {
  agent = new library.Agent({ ...agent.options, keepAlive: true, timeout: options.pool_idle * 1000 });
}

async function withAgent(url) {
  const response = await new Promise((resolve, reject) => {
    library.request(url, { method, agent, signal: signal() }, resolve).on("error", reject).end(body);
  });
  return [response.statusCode, Buffer.concat(await response.toArray())];
}

async function withFetch(url) {
  const headers = options.pool === false ? { connection: "close" } : {};
  const response = await fetch(url, { method, body, headers, signal: signal() });
  return [response.status, Buffer.from(await response.arrayBuffer())];
}

function isRight(received) {
  if (process.env.FLAKELINE_KNOWN_BODIES !== "true" || method === "HEAD") return true;
  const size = path.match(/^\/bytes\/(\d+)(\?|$)/)?.[1];
  if (size === undefined) return received.toString() === "ok\n";
  return received.length === Number(size) && received.every((byte, at) => byte === at % 251);
}

function describe(error) {
  const causes = [...(error.errors ?? []), ...(error.cause ? [error.cause] : [])];
  return [`${error.message} (${error.code ?? error.name})`, ...causes.map(describe)].join("; caused by ");
}

async function perform({ op, host, port }, retriesLeft) {
  const url = `${scheme}://${host}:${port}${path}${path.includes("?") ? "&" : "?"}op=${op}`;
  try {
    const [status, received] = await (options.api === "fetch" ? withFetch : withAgent)(url);
    if (status < 200 || status > 299) throw new Error(`HTTP ${status}`);
    if (isRight(received)) return { op, ok: true };
    return { op, ok: false, class: "wrong_response", error: "the library accepted a body that was not sent" };
  } catch (error) {
    return retriesLeft > 0 ? perform({ op, host, port }, retriesLeft - 1) : { op, ok: false, error: describe(error) };
  }
}

const say = (line) => console.log(JSON.stringify(line));
say({ ready: true, versions: { node: process.versions.node } });
for await (const line of createInterface({ input: process.stdin })) perform(JSON.parse(line), retries).then(say);
