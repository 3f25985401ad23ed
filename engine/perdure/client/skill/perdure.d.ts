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
  /** Continues the conversation of the last call with this key that succeeded. Only perdure has it. */
  thread?: string
  disallowedTools?: readonly string[]
  /** The longest silence from the model before a retry. */
  stallMs?: number
  /** How long the agent may work in all before the call throws `agent_timeout`. */
  timeoutMs?: number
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
  /** With `junit`. `error` says why there is no report. */
  tests?: { passed: number; failed: number; skipped: number; error: string | null }
}

interface Checked extends Ran {
  /** With `junit`, up to 50 tests that newly fail, are newly skipped or are gone. */
  regressions?: string[]
  /** True if it passed on the same files that it failed on before. */
  flaky?: boolean
}

interface ChangedFile {
  /** From the workspace. */
  path: string
  status: 'added' | 'modified' | 'deleted' | 'renamed'
  /** The old path of a renamed file. */
  from: string | null
  /** In lines, or null for a binary file. */
  added: number | null
  removed: number | null
}

interface Diff {
  files: ChangedFile[]
  /** Its paths are from the repository's root. */
  patch: string
  /** Whether the patch was too long, and has been cut. */
  truncated: boolean
  /** The worktree's settings files and hook scripts, if it has any. A merge that changes one throws. */
  protected?: string[]
}

type UnitState = 'todo' | 'working' | 'merged' | 'unchanged' | 'failed' | 'blocked' | 'delivered' | 'landed'

interface Merged {
  merged: boolean
  conflicts: string[]
  conflictNotes: string
  check: Checked | null
  commit: string | null
}

interface CheckOptions extends CallOptions {
  check?: Command
  setup?: Command
  junit?: string
  timeoutMs?: number
}

interface Synced {
  commit: string
  upstream: string
  /** The ref that keeps the old tip. */
  before: string | null
  landed: string[]
  /** The units that a sync took off the branch, until they are merged again. */
  stale: { key: string; commit: string; why: 'conflict' | 'check'; detail: string; patch: string; isNew: boolean }[]
  /** What the upstream has changed since the last sync. */
  files: ChangedFile[]
  /** What it has renamed or deleted since the migration began. */
  moved: ChangedFile[]
}

interface Commits {
  upstream: string
  base: string
  commits: { commit: string; subject: string; keys: string[]; files: ChangedFile[]; landed: boolean; change: string; replaces: string[] }[]
  copies: { branch: string; commit: string | null; base: string; on: string | null; isAdrift: boolean; isPushed: boolean; changes: string[] }[]
}

interface Picked {
  picked: boolean
  commit: string
  skipped: string[]
  /** `draft` is a commit with markers in its files. */
  conflict: { commit: string; draft: string; files: string[]; gone: string[]; notes: string } | null
  check: Checked | null
}

/** Only perdure has it. Test `typeof perdure` in a script that also runs elsewhere. */
declare const perdure: {
  /** Where merges land. */
  readonly branch: string
  /** Whether the run has --stub. */
  readonly stub: boolean
  /** Whether the run has --unattended. */
  readonly unattended: boolean
  /** Whether the run has --trusted-network or --trusted-env. */
  readonly trusted: boolean
  /** The last checkpoint of the runs that this one resumes, or null. */
  readonly lastCheckpoint: any
  /**
   * It needs --allow-exec. Cut off by a crash, it runs again only if `repeatable`.
   * `junit` is the path or glob of the report that it writes, and needs a worktree. With `reuse: false`, a resume runs it again.
   * Only a `trusted` command, which takes no worktree, gets what --trusted-network and --trusted-env grant.
   */
  exec(
    command: Command,
    options?: CallOptions & { worktree?: Worktree; timeoutMs?: number; repeatable?: boolean; junit?: string; reuse?: boolean; trusted?: boolean },
  ): Promise<Ran>
  /**
   * Calls an activity on one of your own Temporal workers. It needs --allow-activity. `timeoutMs` (10 minutes) limits each of
   * the `attempts` (5). It throws activity_failed, with the error's `type`, or activity_timeout. --stub answers with `sample`.
   */
  activity<T = any>(
    name: string,
    input?: unknown,
    options?: CallOptions & { taskQueue?: string; timeoutMs?: number; heartbeatMs?: number; attempts?: number; sample?: T; reuse?: boolean },
  ): Promise<T>
  /**
   * `key` names the unit of work. `setup` runs in the tree first. Another `attempt`, which is any JSON, gives a fresh tree.
   * A `scratch` tree is fresh in every run, and is never kept or merged. `from` is a commit to start from.
   */
  worktree(options?: { key?: string; setup?: Command; attempt?: unknown; scratch?: boolean; from?: string }): Worktree
  /** Deletes a scratch tree. */
  discard(tree: Worktree): Promise<void>
  /** What a merge of the tree would take, whatever an agent has committed or staged. */
  diff(tree: Worktree, options?: CallOptions): Promise<Diff>
  /** Lands the tree as one commit, if `check` passes. With `junit`, it passes if no test is worse off than on the branch. */
  merge(tree: Worktree, options?: CallOptions & { check?: Command; junit?: string; message?: string; timeoutMs?: number }): Promise<Merged>
  /** The units that are on the branch, each with its last commit. */
  merged(options: { details: true }): Promise<{ key: string; commit: string; files: ChangedFile[] }[]>
  /** The keys that are on the branch. */
  merged(options?: { details?: false }): Promise<string[]>
  /** Rewrites the branch without these units, and gives the keys that it had. It throws drop_conflict or branch_checked_out. */
  drop(keys: readonly string[]): Promise<string[]>
  /** Fetches the upstream and moves the branch onto it. It throws fetch_failed, upstream_failing or sync_conflict. */
  sync(options: CheckOptions & { onto: string }): Promise<Synced>
  /** What the branch adds to an upstream, and the branches that `pick` has made of that. */
  commits(options: { upstream: string }): Promise<Commits>
  /** Copies commits onto another, merges `with`, and checks the result. If that passes, `branch` is pointed at it. */
  pick(
    options: CheckOptions & { onto: string; commits?: readonly string[]; with?: string; message?: string; branch?: string; part?: string; replace?: string; baseline?: string },
  ): Promise<Picked>
  /** Commits the tree to no branch, and releases it. With `amend`, the commit replaces the one that the tree began from. */
  commit(tree: Worktree, options: CallOptions & { message?: string; amend?: boolean }): Promise<{ commit: string }>
  /** Keeps a value with the branch's migration, or gives the one that is kept. */
  about(value?: unknown): Promise<any>
  /** Starts the script afresh in the same run. It throws while calls are open. */
  continueWith(args?: unknown): Promise<never>
  /** Records where a unit stands. A run that returns with a failed or blocked unit is degraded. */
  unit(key: string, options: { state: UnitState; note?: string; commit?: string | null }): void
  /** A test for paths. The globs are git's, with braces. */
  glob(globs: string | readonly string[]): (path: string) => boolean
  /** With `reuse: false`, a resume asks again. */
  ask<T = any>(
    question: string,
    options?: CallOptions & { detail?: unknown; schema?: JsonSchema; timeoutMs?: number; default?: T; reuse?: boolean },
  ): Promise<T>
  /** Throws an error that is shown with no file or line, for bad args. */
  refuse(message: string): never
  usage(): { costUsd: number; elapsedMs: number; maxCostUsd: number | null }
  /** A partial result, which is delivered even if the run fails. */
  checkpoint(value: unknown): void
}
