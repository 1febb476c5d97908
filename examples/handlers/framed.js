// A framed handler: spadger run --framed-handler score='node framed.js' ::: 9 x
const fs = require("node:fs");

function score(input) {
  const root = Math.sqrt(Number(input.toString()));
  if (Number.isNaN(root)) throw new Error(`not a number: ${input}`);
  return String(root);
}

let bytes = Buffer.alloc(0);
fs.writeFileSync(4, "ready\n");
fs.createReadStream("", { fd: 3 }).on("data", (more) => {
  bytes = Buffer.concat([bytes, more]);
  for (let end; (end = bytes.indexOf("\n") + 1); ) {
    const [id, length] = bytes.toString("ascii", 0, end - 1).split(" ");
    if (bytes.length < end + Number(length)) break;
    let status = "ok", output;
    try {
      output = Buffer.from(score(bytes.subarray(end, end + Number(length))));
    } catch (error) {
      [status, output] = ["error", Buffer.from(error.message)];
    }
    fs.writeFileSync(4, Buffer.concat([Buffer.from(`${id} ${status} ${output.length}\n`), output]));
    bytes = bytes.subarray(end + Number(length));
  }
});
