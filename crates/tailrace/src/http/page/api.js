// The calls to /api/v1, and what they answer.

/**
 * @typedef {{time: number, code: string, what: string, cause: ?string, fix: ?string}} Fault
 * @typedef {{table: string, since: number, cause: string}} Difference
 * @typedef {{file: string, offset: number}} Position
 * @typedef {{table: string, state: string, rows: number, bytes: number, errors: number}} TableRow
 *
 * @typedef {object} Pipeline
 * @property {string} name
 * @property {string} phase
 * @property {boolean} [restricted] it lacks every name, since the token has not come
 * @property {boolean} paused
 * @property {boolean} stalled
 * @property {boolean} purged
 * @property {?("source" | "tailrace" | "sink" | "limit")} bottleneck
 * @property {?Position} position
 * @property {?number} lag_seconds
 * @property {?number} lag_bytes
 * @property {?number} purge_seconds
 * @property {?number} rows_per_second
 * @property {number} rows
 * @property {number} tables_to_read
 * @property {{table: string, rows: number, estimate: ?number, seconds_left: ?number}[]} reading
 * @property {{table: string, error: Fault}[]} set_aside
 * @property {Difference[]} repairing
 * @property {Difference[]} differing
 * @property {{kind: string, table: ?string, count: number, text: string}[]} warnings
 * @property {?Fault} last_error
 * @property {{time: number, rows_per_second: number, lag_seconds: ?number}[]} samples
 *
 * @typedef {object} TableDetail
 * @property {string} table
 * @property {?{name: string, type: string, nullable: boolean, key: boolean}[]} columns
 * @property {{time: number, position: Position, changes: string[]}[]} history
 *
 * @typedef {{table: string, rows: number, missing: number, extra: number, different: number, unchecked: number, skipped: ?string}} TableReport
 *
 * @typedef {object} Comparison
 * @property {boolean} running
 * @property {boolean} repairs
 * @property {boolean} gap
 * @property {number} began
 * @property {TableReport[]} tables
 * @property {?{table: string, kind: string, key: string, rows: number}[]} differences
 * @property {?{acknowledged: boolean, sent?: number, refusal?: ?string, note?: string}} repair
 * @property {?Fault} error
 */

/** A command may wait nine seconds for Kafka. */
const PATIENCE = { GET: 4000, POST: 12000 };

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{error: string, fix: string}} body
   */
  constructor(status, { error, fix }) {
    super(fix ? `${error}. Fix: ${fix}` : error);
    this.status = status;
  }
}

/**
 * With a body, it is a command.
 * @param {string[]} parts of the path
 * @param {string} [token]
 * @param {object} [body]
 */
export async function call(parts, token = "", body = undefined) {
  const method = body ? "POST" : "GET";
  const response = await fetch(["api/v1/pipelines", ...parts.map(encodeURIComponent)].join("/"), {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE[method]),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}
