from tests.runtimes.clients.apis import Messages

Harness = Messages
