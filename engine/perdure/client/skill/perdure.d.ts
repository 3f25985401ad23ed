// The globals of a workflow script. For an editor's help, begin a script with:
// /// <reference path="../skills/perdure/perdure.d.ts" />

type JsonSchema = boolean | { [keyword: string]: unknown }
type Effort = 'low' | 'medium' | 'high' | 'xhigh' | 'max'
/** Text is for bash. An array's items reach the program as they are. */
type Command = string | readonly (string | number)[]

interface WorkflowMeta {
  name: string
  description: string
  whenToUse?: string
  phases?: { title: string; detail?: string; model?: string }[]
  /** Checked against `args` before the run starts. */
  inputSchema?: JsonSchema
  /** Checked against the result. */
  outputSchema?: JsonSchema
  /** Grants without which the run is refused at once. */
  needs?: ('network' | 'exec')[]
}

interface CallOptions {
  label?: string
  phase?: string
}

interface AgentOptions extends CallOptions {
  /** The same as `label`. */
  title?: string
  /** The result is then a value that fits this. */
  schema?: JsonSchema
  /** The same as `schema`. */
  outputSchema?: JsonSchema
  model?: 'haiku' | 'sonnet' | 'opus' | 'fable' | 'inherit' | (string & {})
  effort?: Effort
  /** anthropic, claude-code or codex. It needs `model` and `reasoningLevel` too. */
  provider?: string
  reasoningLevel?: string
  /** Or the name of a file in .claude/agents. `Explore` and `Plan` cannot write. */
  agentType?: 'general-purpose' | 'Explore' | 'Plan' | (string & {})
  /** A private clone, whose changes are kept on a branch. */
  isolation?: 'worktree'
  worktree?: Worktree
  disallowedTools?: readonly string[]
  /** The longest silence from the model before a retry. */
  stallMs?: number
}

/** Null if it was skipped, or the model refused. It throws an Error with a `code` at a limit. */
declare function agent<T = any>(
  prompt: string,
  options: AgentOptions & ({ schema: JsonSchema } | { outputSchema: JsonSchema }),
): Promise<T | null>
declare function agent(prompt: string, options?: AgentOptions): Promise<string | null>

/** Waits for all. One that throws gives null. */
declare function parallel<T extends readonly (() => unknown)[] | []>(
  functions: T,
): Promise<unknown extends T ? any[] : { -readonly [K in keyof T]: T[K] extends () => infer R ? Awaited<R> | null : never }>

type Stage<Previous, Item, Next> = (previous: Exclude<Awaited<Previous>, null>, item: Item, index: number) => Next
type Flowed<Last> = Promise<(Awaited<Last> | null)[]>

/** Takes each item through the stages, with no barrier. A throw or a null ends that item as null. */
declare function pipeline<I, A>(items: readonly I[], a: Stage<I, I, A>): Flowed<A>
declare function pipeline<I, A, B>(items: readonly I[], a: Stage<I, I, A>, b: Stage<A, I, B>): Flowed<B>
declare function pipeline<I, A, B, C>(items: readonly I[], a: Stage<I, I, A>, b: Stage<A, I, B>, c: Stage<B, I, C>): Flowed<C>
declare function pipeline<I>(items: readonly I[], ...stages: Stage<any, I, unknown>[]): Flowed<any>

/** Runs another script, which shares this run's limits. One level only. */
declare function workflow<T = any>(
  reference: string | { name: string } | { scriptPath: string } | { script: string },
  args?: unknown,
): Promise<T>

declare function phase(title: string): void
declare function log(...values: unknown[]): void
/** Undefined if none were given. */
declare var args: any

/** In output tokens of settled calls. */
declare const budget: {
  readonly total: number | null
  spent(): number
  remaining(): number
  (): {
    agentCalls: number
    activeAgents: number
    queuedAgents: number
    maxAgentCalls: number
    maxConcurrentAgents: number
    totalTokens: number
  }
}

/** It survives a restart. */
declare function setTimeout(callback: (...given: any[]) => unknown, ms?: number, ...given: unknown[]): number
declare function clearTimeout(id: number | undefined): void

interface Console {
  log(...values: unknown[]): void
  info(...values: unknown[]): void
  debug(...values: unknown[]): void
  warn(...values: unknown[]): void
  error(...values: unknown[]): void
}
declare var console: Console

interface Worktree {
  readonly worktree: string
  readonly key: string | null
}

interface Ran {
  exitCode: number
  stdout: string
  stderr: string
  timedOut: boolean
}

interface Merged {
  merged: boolean
  conflicts: string[]
  conflictNotes: string
  check: Ran | null
  commit: string | null
}

/** Only perdure has it. Test `typeof perdure` in a script that also runs elsewhere. */
declare const perdure: {
  /** Where merges land. */
  readonly branch: string
  /** It needs --allow-exec. Cut off by a crash, it runs again only if `repeatable`. */
  exec(command: Command, options?: CallOptions & { worktree?: Worktree; timeoutMs?: number; repeatable?: boolean }): Promise<Ran>
  /** `key` names the unit of work. `setup` runs in the tree first. */
  worktree(options?: { key?: string; setup?: Command }): Worktree
  /** Lands the tree as one commit, if `check` passes. */
  merge(tree: Worktree, options?: CallOptions & { check?: Command; message?: string; timeoutMs?: number }): Promise<Merged>
  /** The keys that are on the branch. */
  merged(): Promise<string[]>
  ask<T = any>(
    question: string,
    options?: CallOptions & { detail?: unknown; schema?: JsonSchema; timeoutMs?: number; default?: T },
  ): Promise<T>
  usage(): { costUsd: number; elapsedMs: number }
  /** A partial result, which is delivered even if the run fails. */
  checkpoint(value: unknown): void
}
