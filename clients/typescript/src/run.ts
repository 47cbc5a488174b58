import { PassThrough } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { Code, ConnectError, type Client as RpcClient } from "@connectrpc/connect";
import type { DelegationService, RunHandoffResponse } from "./gen/handoff/v1/delegation_pb.js";
import {
  ErrorCode,
  type ResumeRun,
  type RunFinished,
  RunState,
  RunStateSchema,
  type StartRun,
  type Usage,
  type Warning,
} from "./gen/handoff/v1/run_pb.js";
import { type Handlers, Questions } from "./questions.js";
import { answerText } from "./text.js";

type First = { case: "start"; value: StartRun } | { case: "resume"; value: ResumeRun };

export type Timeouts = { reconnectMs: number; silenceMs: number };

// Connect reports a reset stream or a closed socket with any of these.
const BROKEN = [Code.Unavailable, Code.Internal, Code.Aborted, Code.Canceled, Code.Unknown];
// A server that has never answered is more likely a wrong address than a restart.
const FIRST_CONTACT_MS = 5_000;

/** A run ended without an answer: it failed, was cancelled or used up its budget. */
export class RunError extends Error {
  override readonly name = "RunError";
  readonly state: RunState;
  readonly code: ErrorCode;
  readonly retryable: boolean;
  readonly usage: Usage | undefined;
  readonly warnings: Warning[];

  constructor({ state, error, usage, warnings }: RunFinished) {
    super(`the run ended as ${RunStateSchema.value[state]?.name ?? state}: ${error?.message ?? ""}`);
    this.state = state;
    this.code = error?.code ?? ErrorCode.UNSPECIFIED;
    this.retryable = error?.retryable ?? false;
    this.usage = usage;
    this.warnings = warnings;
  }
}

/** One run. It starts when first read, and reading it again goes on from where the last reading stopped. */
export class ClientRun implements AsyncIterable<RunHandoffResponse> {
  /** Give it to the next run to go on with the conversation. */
  readonly sessionId: string;
  readonly #rpc: RpcClient<typeof DelegationService>;
  readonly #questions: Questions;
  readonly #timeouts: Timeouts;
  readonly #signal: AbortSignal | undefined;
  readonly #ended = new AbortController();
  #runId: string;
  #sequence: bigint;
  /** Absent once the server has answered. */
  #first: First | undefined;
  #suspended = false;
  #finished: RunFinished | undefined;
  #brokenSince: number | undefined;

  /** Use `Client.run` or `Client.resume`. */
  constructor(
    rpc: RpcClient<typeof DelegationService>,
    first: First,
    handlers: Handlers,
    timeouts: Timeouts,
    signal?: AbortSignal,
  ) {
    this.sessionId = first.value.sessionId;
    this.#runId = first.value.runId;
    this.#sequence = first.case === "resume" ? first.value.afterSequence : 0n;
    this.#rpc = rpc;
    this.#first = first;
    this.#timeouts = timeouts;
    this.#signal = signal;
    this.#questions = new Questions(handlers, this.#orAborted(this.#ended));
  }

  get runId(): string {
    return this.#runId;
  }

  /** The sequence of the last event received, from which another process can resume. */
  get sequence(): bigint {
    return this.#sequence;
  }

  /** Yields each event once, across broken connections. Throws `RunError` unless the run completes. */
  async *[Symbol.asyncIterator](): AsyncGenerator<RunHandoffResponse, void> {
    while (!this.#finished) {
      const error = yield* this.#follow();
      if (!this.#finished) await this.#pauseAfter(error);
    }
    if (this.#finished.state !== RunState.COMPLETED) throw new RunError(this.#finished);
  }

  /**
   * Yields the answer as it is written. A draft that is replaced (by a retry, a reply after a tool call, or a later
   * node) is followed by a blank line. The text always ends with the run's output.
   */
  text(): AsyncGenerator<string, void> {
    return answerText(this);
  }

  /** Follows the run to its end and returns its output, usage and warnings. */
  async result(): Promise<RunFinished> {
    for await (const _ of this);
    return this.#finished as RunFinished;
  }

  /** Cancels the run once it has started. Leaving a loop over its events does not. */
  async cancel(): Promise<void> {
    await this.#rpc.cancelRun({ sessionId: this.sessionId, runId: this.#runId });
  }

  /** Reads one stream, and returns the error that ended it, if any. */
  async *#follow(): AsyncGenerator<RunHandoffResponse, ConnectError | undefined> {
    const requests = new PassThrough({ objectMode: true });
    const resume = { sessionId: this.sessionId, runId: this.#runId, afterSequence: this.#sequence };
    requests.write({ request: this.#first ?? { case: "resume", value: resume } });
    this.#questions.send = (answer) => requests.writable && requests.write(answer);
    const closed = new AbortController();
    // A frozen server, or a proxy that has lost its server, leaves the stream open.
    const giveUp = () => closed.abort(new ConnectError("the stream fell silent", Code.Unavailable));
    let silence = setTimeout(giveUp, this.#timeouts.silenceMs);
    try {
      for await (const event of this.#rpc.runHandoff(requests, { signal: this.#orAborted(closed) })) {
        clearTimeout(silence);
        this.#accept(event);
        if (event.sequence > 0n) yield event;
        silence = setTimeout(giveUp, this.#timeouts.silenceMs);
      }
      return undefined;
    } catch (error) {
      return ConnectError.from(closed.signal.reason ?? error);
    } finally {
      clearTimeout(silence);
      closed.abort();
      requests.end();
    }
  }

  #accept(response: RunHandoffResponse): void {
    const { event, sequence } = response;
    this.#first = undefined;
    // A server that restates its open calls and fails again is not back.
    if (sequence > 0n || event.case === "heartbeat") this.#brokenSince = undefined;
    if (sequence > this.#sequence) this.#sequence = sequence;
    this.#suspended = event.case === "runSuspended";
    if (event.case === "runStarted") this.#runId = event.value.runId;
    if (event.case === "runFinished") {
      this.#finished = event.value;
      this.#ended.abort();
    }
    this.#questions.accept(response, this.sessionId, this.#runId);
  }

  /** Waits before the next stream, or throws if another would be no use. */
  async #pauseAfter(error: ConnectError | undefined): Promise<void> {
    this.#signal?.throwIfAborted();
    if (!error && !this.#suspended)
      throw new Error(`run ${this.#runId} has no events after sequence ${this.#sequence}`);
    this.#brokenSince ??= performance.now();
    const away = performance.now() - this.#brokenSince;
    const patience = Math.min(this.#timeouts.reconnectMs, this.#first ? FIRST_CONTACT_MS : Number.POSITIVE_INFINITY);
    if (error && (!BROKEN.includes(error.code) || away >= patience)) throw error;
    await sleep(Math.min(50 + away, 2_000) * (0.5 + Math.random() / 2), undefined, { signal: this.#signal });
  }

  #orAborted({ signal }: AbortController): AbortSignal {
    return this.#signal ? AbortSignal.any([signal, this.#signal]) : signal;
  }
}
