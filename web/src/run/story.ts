// A run, as its events have told it so far. It changes in place, since a run may have 100,000 events.

import {
  type AgentBlueprint,
  type Artifact,
  type RunFinished,
  type RunHandoffResponse,
  RunState,
} from "handoff-client/browser";
import { millis } from "../format";
import { loneShape, type Shape, shapeKey, teamShape, within } from "../graph/shape";
import { runStatus, type Status, WAITING } from "../ui/status";
import { type Call, Step } from "./step";

export class Story {
  readonly steps = new Map<string, Step>();
  readonly roots: Step[] = [];
  /** Every call that has waited for the caller, oldest first. */
  readonly asked = new Set<Call>();
  readonly attachments: Artifact[] = [];
  /** The latest version of each file that the run made, by path. */
  readonly files = new Map<string, Artifact>();
  readonly warnings: string[] = [];
  /** The ids of the steering messages that a node has read. */
  readonly delivered = new Set<string>();
  /** What to draw, from first to last. It is replaced, and not changed, when a team joins. */
  shapes: Shape[] = [];
  /** The team that took over. */
  team?: AgentBlueprint;
  /** By name: that team, and those that returned their result to the coordinator. */
  readonly teams = new Map<string, AgentBlueprint>();
  /** The step that is writing the answer. */
  answering?: Step;
  finished?: RunFinished;
  isSuspended = false;
  sequence = 0n;
  start = 0;
  /** The time of the latest event. */
  latest = 0;
  readonly #shapesByKey = new Map<string, Shape>();

  get pending(): Call[] {
    return [...this.asked].filter((call) => call.awaits);
  }

  get status(): Status {
    if (this.finished) return runStatus(this.finished.state);
    if (this.pending.length > 0) return WAITING;
    return runStatus(this.isSuspended ? RunState.SUSPENDED : RunState.RUNNING);
  }

  /** Where an unfinished bar ends. The browser's clock may be behind the server's. */
  get now(): number {
    return this.finished ? this.latest : Math.max(this.latest, Date.now());
  }

  get hasCoordinator(): boolean {
    return this.roots[0]?.shape.agent === "";
  }

  accept(response: RunHandoffResponse): void {
    const { event, sequence } = response;
    this.isSuspended = event.case === "runSuspended";
    // The rest are heartbeats, and calls that are stated again.
    if (sequence <= this.sequence) return;
    this.sequence = sequence;
    this.latest = Math.max(this.latest, millis(response.time) ?? 0);
    this.start ||= this.latest;
    switch (event.case) {
      case "handoff":
        if (event.value.blueprint) this.#addTeam(event.value.blueprint, event.value.returnResult);
        break;
      case "nodeStarted": {
        const step = this.#addStep(response, event.value.parentExecutionId, event.value.iteration);
        step.reused = event.value.reused;
        if (step.shape.type === "llm" && !step.reused) step.think(this.latest);
        if (event.value.answer) this.answering = step;
        break;
      }
      case "nodeFinished": {
        // A node that was skipped never started, so only its id tells its container.
        const { executionId } = response;
        const step = this.steps.get(executionId) ?? this.#addStep(response, executionId.replace(/\/?[^/]*$/, ""), 0);
        step.finish(event.value, this.latest);
        break;
      }
      case "artifact":
        if (!response.executionId) this.attachments.push(event.value);
        else if (!event.value.isResult) this.files.set(event.value.path || event.value.name, event.value);
        break;
      case "warning":
        this.warnings.push(event.value.message);
        break;
      case "messageDelivered":
        this.delivered.add(event.value.messageId);
        break;
      case "runSuspended":
        for (const step of this.steps.values()) step.suspend(this.latest);
        break;
      case "runFinished":
        this.finished = event.value;
        break;
    }
    const step = this.steps.get(response.executionId);
    if (step) this.#tell(step, response);
  }

  #tell(step: Step, { event, sequence, answered }: RunHandoffResponse): void {
    const time = this.latest;
    const ask = (id: string, awaits: Call["awaits"], about: Partial<Call>) =>
      this.asked.add(step.call(id, { ...about, awaits: answered ? undefined : awaits }, "waiting", time));
    switch (event.case) {
      case "textDelta":
      case "reasoningDelta":
        step.write(event.case === "textDelta" ? "draft" : "reasoning", event.value.text, sequence, time);
        break;
      case "nodeRetrying":
        step.retry(event.value.reason, event.value.discardAfter, time);
        break;
      case "approvalRequest": {
        const { callId, name, argumentsJson } = event.value;
        ask(callId, "approval", { name, argumentsJson, neededApproval: true });
        break;
      }
      case "question":
        ask(event.value.callId, "answer", { question: event.value });
        break;
      case "toolCall": {
        const { callId, name, argumentsJson, client } = event.value;
        if (client) ask(callId, "result", { name, argumentsJson });
        else step.call(callId, { name, argumentsJson }, "tool", time);
        break;
      }
      case "toolResult":
        step.settle(event.value, time);
        break;
      case "mapStarted":
        step.items = event.value.itemCount;
        break;
      case "compacted":
        step.notes.push("Its prompt was made shorter, to fit the model.");
        break;
      case "warning":
        step.notes.push(event.value.message);
        break;
    }
  }

  #addTeam(blueprint: AgentBlueprint, worksForCoordinator: boolean): void {
    const team = teamShape(blueprint);
    if (!team) return;
    this.teams.set(blueprint.name, blueprint);
    for (const shape of within(team)) this.#shapesByKey.set(shape.key, shape);
    const [coordinator, ...rest] = this.shapes;
    if (worksForCoordinator && coordinator) {
      const children = [...coordinator.children.filter(({ agent }) => agent !== team.agent), team];
      this.shapes = [{ ...coordinator, children }, ...rest];
    } else {
      this.shapes = [...this.shapes, team];
      this.team ??= blueprint;
    }
  }

  #addStep({ executionId, agent, node }: RunHandoffResponse, parentId: string, iteration: number): Step {
    const parent = this.steps.get(parentId);
    let shape = this.#shapesByKey.get(shapeKey(agent, node));
    if (!shape) {
      // The coordinator and the formatter are in no blueprint.
      shape = loneShape(agent, node);
      this.#shapesByKey.set(shape.key, shape);
      if (!parent) this.shapes = [...this.shapes, shape];
    }
    const step = new Step(executionId, shape, parent, iteration, this.latest);
    this.steps.set(executionId, step);
    (parent?.children ?? this.roots).push(step);
    return step;
  }
}
