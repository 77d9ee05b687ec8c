openapi: 3.1.0
info:
  title: OpenBox Governance
  description: Send a key as a bearer token. A body is JSON, whatever its Content-Type, of up to 10 MB and 64 levels.
security: [{key: []}]
paths:
  /health:
    get:
      summary: Answers 200 while the store can be read, and 503 when it cannot.
      x-roles: []
      security: []
      responses:
        "200": {description: The server is up., content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        default: &error {description: An error., content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}}
  /:
    get:
      summary: The protocol's health check, which answers like /health. A browser gets the console instead.
      x-roles: []
      security: []
      responses:
        "200": {description: The server is up., content: {text/plain: {schema: {type: string, const: hello world}}}}
        default: *error
  /api/v1/auth/validate:
    get:
      summary: Check an agent's key.
      x-roles: [agent]
      responses:
        "200": {description: The key is valid., content: {application/json: {schema: {$ref: "#/components/schemas/Agent"}}}}
        default: *error
  /api/v1/governance/evaluate:
    post:
      summary: Judge and record one event. A repeated event gets its stored verdict.
      x-roles: [agent]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Event"}}}}
      responses:
        "200": {description: The verdict., content: {application/json: {schema: {$ref: "#/components/schemas/Verdict"}}}}
        default: *error
  /api/v1/governance/approval:
    post:
      summary: Ask whether a person has decided.
      x-roles: [agent]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Poll"}}}}
      responses:
        "200": {description: Where it stands., content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
        default: *error
  /api/v1/approvals:
    get:
      summary: List the requests that wait, oldest first. An auditor gets no arguments, prompt or context.
      x-roles: [approver, auditor]
      responses:
        "200": {description: The requests., content: {application/json: {schema: {$ref: "#/components/schemas/Approvals"}}}}
        default: *error
  /api/v1/approvals/{id}/{decision}:
    post:
      summary: Decide a request in the key's name. The first decision wins, and a later one gets 409.
      x-roles: [approver]
      parameters:
        - {name: id, in: path, required: true, description: The request's id., schema: {type: string}}
        - {name: decision, in: path, required: true, description: approve or reject., schema: {enum: [approve, reject]}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}}
      responses:
        "200": &outcome {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}}
        default: *error
  /api/v1/runs:
    get:
      summary: List runs, 50 to a page.
      x-roles: [approver, auditor]
      parameters:
        - {name: tool, in: query, description: Runs that asked for this tool., schema: &many {type: array, items: {type: string}}}
        - {name: verdict, in: query, description: Runs that got this verdict., schema: *many}
        - {name: context, in: query, description: "Runs with this context, as NAME=VALUE.", schema: *many}
        - {name: since, in: query, description: "A date, or an age such as 7d.", schema: {type: string}}
        - {name: until, in: query, description: "A date, or an age such as 7d.", schema: {type: string}}
        - {name: after, in: query, description: From the page before., schema: {type: string}}
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/Runs"}}}}
        default: *error
  /api/v1/runs/{id}:
    get:
      summary: Show one run with its steps.
      x-roles: [approver, auditor]
      parameters: &run [{name: id, in: path, required: true, description: The run's id., schema: {type: string}}]
      responses:
        "200": {description: The run., content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
        default: *error
  /api/v1/runs/{id}/stop:
    post:
      summary: Halt a run and its sub-agents at their next gate.
      x-roles: [approver]
      parameters: *run
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Stop"}}}}
      responses:
        "200": *outcome
        default: *error
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
  schemas:
    Event:
      description: One step of a run. Other fields are recorded too. An id or a name is up to 512 bytes of printable text.
      type: object
      required: [event_type, workflow_id, run_id]
      properties:
        event_type: {type: string, description: "WorkflowStarted, SignalReceived, ActivityStarted, ActivityCompleted, WorkflowCompleted or WorkflowFailed."}
        workflow_id: {type: string}
        run_id: {type: string}
        activity_id: {type: string, description: Every activity event needs it.}
        activity_type: {type: string, description: "The tool's name. A model call is llm_call, or PromptSubmission at its start and LLMCompleted at its end. Every activity event needs it."}
        activity_input: {description: "A list that starts with the tool's arguments, or with {prompt}."}
        activity_output: {description: "The tool's result, or the model's {reply_text}."}
        llm_model: {type: string, description: "The model's name, also accepted as model. Without it, a rule that reads the model blocks the call."}
        input_tokens: {type: integer, description: "All of a model call's input, cached or not. With no tokens, or only zeros, its usage is unknown."}
        cached_input_tokens: {type: integer, description: The part of input_tokens that was read from the provider's cache.}
        output_tokens: {type: integer}
        total_tokens: {type: integer}
        cost_usd: {type: number, description: "Without it, the policy's prices apply."}
    Verdict:
      description: What the agent may do.
      type: object
      required: [verdict, action, governance_event_id, risk_score, fallback_used, reason, metadata]
      properties:
        verdict: &verdict {enum: [allow, require_approval, block, halt]}
        action: *verdict
        governance_event_id: {type: string, format: uuid, description: A retry of the event gets the same one.}
        risk_score: {type: number, description: "Always 0, since a policy scores nothing."}
        fallback_used: {type: boolean, description: Always false.}
        reason: {type: string}
        policy_id: {type: [string, "null"], description: The rule that decided.}
        guardrails_result: {type: object, description: Its redacted_input replaces what was sent.}
        metadata: {type: object, description: "With await_completion, the completion is a gate too."}
    Poll:
      description: The activity that waits.
      type: object
      required: [run_id, activity_id]
      properties: {workflow_id: {type: string}, run_id: {type: string}, activity_id: {type: string}}
    Answer:
      description: Pending is require_approval, approved is allow, and rejected is block.
      type: object
      required: [id, action, approval_expiration_time]
      properties:
        id: {type: string}
        action: *verdict
        reason: &reason {type: [string, "null"]}
        approval_expiration_time: {type: string, description: In the past when the request has expired.}
        approved_input: {type: [object, "null"], description: An approver's edit.}
    Agent:
      description: The agent that holds the key.
      type: object
      required: [valid, active, agent_id, agent_name]
      properties: {valid: {type: boolean}, active: {type: boolean}, agent_id: {type: string}, agent_name: {type: string}}
    Approvals:
      description: A list of requests, each with id, run_id, tool, args and reason.
      type: array
      items: {type: object, required: [id, run_id, tool, args, reason]}
    Decision:
      description: A rejection takes only a reason.
      type: object
      additionalProperties: false
      properties:
        reason: *reason
        args: {type: object, description: "Replaces the call's arguments, which are then judged again."}
        grant: {enum: [call, rule], description: "call or rule: also approve this exact call, or its rule, from now on."}
        duration: {type: number, description: "Seconds that the grant lasts. Without it, the grant is for the session."}
    Stop:
      description: The reason goes into the record.
      type: object
      properties: {reason: *reason}
    Outcome:
      description: What became of the request or the run.
      type: object
      required: [state]
      properties: {id: {type: string}, run_id: {type: string}, state: {enum: [approved, rejected, halted]}}
    Runs:
      description: One page of runs.
      type: object
      required: [runs, after]
      properties:
        runs: {type: array, items: {type: object, required: [run_id]}}
        after: {type: [string, "null"], description: Pass it as after for the next page. Null on the last.}
    Run:
      description: A run with its steps and sub-agents.
      type: object
      required: [run]
      properties: {run: {type: object, description: Its summary.}}
    Health:
      description: The server is up.
      type: object
      required: [status]
      properties: {status: {enum: [ok]}}
    Error:
      description: Every answer but 200.
      type: object
      required: [code, message]
      properties: {code: {type: string}, message: {type: string}}
