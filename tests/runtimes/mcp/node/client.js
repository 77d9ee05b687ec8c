// The official client, driven by one JSON line for each call. It prints one line for each answer.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [first, ...args] = process.argv.slice(2);
const transport = first.startsWith("http:")
  ? new StreamableHTTPClientTransport(new URL(first))
  : new StdioClientTransport({ command: first, args, env: process.env });
const client = new Client({ name: "test", version: "1" });
await client.connect(transport);
for await (const line of createInterface({ input: process.stdin })) {
  const { method, params, timeout } = JSON.parse(line);
  const progress = [];
  const options = { timeout, onprogress: (each) => progress.push(each) };
  const asked = method === "callTool" ? client.callTool(params, undefined, options) : client[method](params, options);
  console.log(JSON.stringify({ ...(await asked.catch((error) => ({ thrown: error.message }))), progress }));
}
await client.close();
