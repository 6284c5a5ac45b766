// Fetches a URL, with a time-out in seconds.
const response = await fetch(process.argv[2], { signal: AbortSignal.timeout(process.argv[3] * 1000) });
if (!response.ok) throw new Error("not what was hoped for");
await response.text();
