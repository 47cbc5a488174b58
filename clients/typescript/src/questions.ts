import type { MessageInitShape } from "@bufbuild/protobuf";
import type { RunHandoffRequestSchema, RunHandoffResponse } from "./gen/handoff/v1/delegation_pb.js";
import type { ApprovalRequest, ToolCall } from "./gen/handoff/v1/run_pb.js";

export type Request = MessageInitShape<typeof RunHandoffRequestSchema>;

/**
 * The call that a tool or an approver serves. The three ids together name it for good: they are the same if another
 * process is asked again after a crash.
 */
export interface CallInfo {
  sessionId: string;
  runId: string;
  node: string;
  callId: string;
}

/** A function that a run's models may call. */
export interface Tool {
  description: string;
  /** A JSON Schema of the arguments, for the model. They are not checked against it. Default: none. */
  parameters?: object;
  /** Returns, or resolves to, any JSON value. What it throws goes to the model, which may try again. */
  // biome-ignore lint/suspicious/noExplicitAny: lets each tool declare the type of its own arguments
  run(input: any, signal: AbortSignal, call: CallInfo): unknown;
}

/** `true` approves. `false` refuses, and so does a string, which the model is given as the reason. */
export type Approver = (
  request: ApprovalRequest,
  signal: AbortSignal,
  call: CallInfo,
) => boolean | string | Promise<boolean | string>;

export interface Handlers {
  /** By name. Several calls may run at once. */
  tools?: Record<string, Tool>;
  approve?: Approver;
}

export function definitions(tools: Handlers["tools"] = {}) {
  return Object.entries(tools).map(([name, { description, parameters }]) => ({
    name,
    description,
    parametersJson: parameters ? JSON.stringify(parameters) : "",
  }));
}

/** Runs the handler of each tool call and approval request once, and keeps its answer until the server has it. */
export class Questions {
  /** Writes to the current stream. */
  send: (answer: Request) => void = () => {};
  readonly #tools: Map<string, Tool>;
  readonly #approve: Approver;
  readonly #signal: AbortSignal;
  readonly #answers = new Map<string, Request | "pending">();

  constructor({ tools = {}, approve = () => "the caller has no approver" }: Handlers, signal: AbortSignal) {
    this.#tools = new Map(Object.entries(tools));
    this.#approve = approve;
    this.#signal = signal;
  }

  accept({ event, answered, node }: RunHandoffResponse, sessionId: string, runId: string): void {
    const info = ({ callId }: ToolCall | ApprovalRequest) => ({ sessionId, runId, node, callId });
    if (event.case === "toolResult") {
      this.#answers.delete(`tool ${event.value.callId}`);
      this.#answers.delete(`approval ${event.value.callId}`);
    } else if (event.case === "toolCall" && event.value.client && !answered) {
      void this.#ask(`tool ${event.value.callId}`, () => this.#call(event.value, info(event.value)));
    } else if (event.case === "approvalRequest" && !answered) {
      void this.#ask(`approval ${event.value.callId}`, () => this.#decide(event.value, info(event.value)));
    }
  }

  async #ask(question: string, handler: () => Promise<Request>): Promise<void> {
    const known = this.#answers.get(question);
    if (known === "pending") return;
    // The answer may have been lost with the last connection.
    if (known) return this.send(known);
    this.#answers.set(question, "pending");
    const answer = await handler();
    if (!this.#answers.has(question)) return;
    this.#answers.set(question, answer);
    this.send(answer);
  }

  async #call({ callId, name, argumentsJson }: ToolCall, info: CallInfo): Promise<Request> {
    try {
      const tool = this.#tools.get(name);
      if (!tool) throw new Error(`the caller has no tool named ${name}`);
      const resultJson = JSON.stringify(await tool.run(JSON.parse(argumentsJson), this.#signal, info)) ?? "null";
      return { request: { case: "toolResult", value: { callId, resultJson } } };
    } catch (error) {
      const resultJson = JSON.stringify({ error: String(error) });
      return { request: { case: "toolResult", value: { callId, resultJson, isError: true } } };
    }
  }

  async #decide(request: ApprovalRequest, info: CallInfo): Promise<Request> {
    const decision = await (async () => this.#approve(request, this.#signal, info))().catch(String);
    const reason = typeof decision === "string" ? decision : "";
    return { request: { case: "approval", value: { callId: request.callId, approved: decision === true, reason } } };
  }
}
