// A worker that sends one request on a new connection, and reports the system's own error.
import { connect } from "node:net";
import { createInterface } from "node:readline";

createInterface({ input: process.stdin }).on("line", (line) => {
  const { op, host, address, port } = JSON.parse(line);
  let error = "no answer";
  const socket = connect(port, host, () => socket.write("GET / HTTP/1.0\r\n\r\n"));
  socket.once("data", () => {
    error = socket.remotePort === port && socket.remoteAddress === address ? undefined : "another peer";
    socket.destroy();
  });
  socket.on("error", (failure) => (error = `${failure.syscall} ${failure.code}`));
  socket.on("close", () => console.log(JSON.stringify({ op, ok: !error, error })));
});
