import { Client } from "handoff-client";

for await (const text of new Client().run("Why is the sky blue?").text()) {
  process.stdout.write(text);
}
