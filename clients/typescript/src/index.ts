export { attach, Client, type ClientOptions, type ResumeOptions, type RunOptions } from "./client.js";
export * from "./gen/handoff/v1/blueprint_pb.js";
export * from "./gen/handoff/v1/delegation_pb.js";
export * from "./gen/handoff/v1/resource_pb.js";
export * from "./gen/handoff/v1/run_pb.js";
export type { Approver, CallInfo, Handlers, Tool } from "./questions.js";
export { ClientRun, RunError } from "./run.js";
