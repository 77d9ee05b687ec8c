from tests.runtimes.clients.apis import Responses

Harness = Responses
