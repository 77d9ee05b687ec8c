from tests.runtimes.clients.apis import Chat

Harness = Chat
