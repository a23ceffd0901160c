-- A team's history: `finished` jobs, a minute apart, and then `queued` ones. history.py fills in the braces.
--
-- Jobs come in batches of 50 that share a user, a solver and a name, and half the batches are sweeps. Of the
-- eight users, 1 has two fifths of the batches, 7 left after the first tenth, and 8 has only the first batch.
-- Batches 1 and 2 are user 1's oldest, and have values that no other has, for the filters that match few.

CREATE TEMPORARY TABLE plan ON COMMIT DROP AS
SELECT n, batch, luck,
    'job_' || left(md5(n::text), 20) AS id,
    ({users})[CASE
        WHEN batch = 0 THEN 8
        WHEN batch IN (1, 2) OR batch % 5 < 2 THEN 1
        WHEN n <= {finished} / 10 + 150 THEN 7
        ELSE 2 + batch / 5 % 5
    END] AS user_id,
    CASE
        WHEN n > {finished} THEN 'queued'
        WHEN n % 8 = 1 THEN 'failed'
        WHEN n % 25 = 2 THEN 'cancelled'
        ELSE 'succeeded'
    END AS state,
    now() - interval '1 minute' * ({finished} + {queued} - n + 60) AS created_at
FROM generate_series(1, {finished} + {queued}) AS n,
    LATERAL (SELECT (n - 1) / 50 AS batch, (hashint4(n) & 1048575) / 1048576.0::float8 AS luck) AS drawn;

INSERT INTO solvers (id, user_id, version, visibility, spec, params)
SELECT 'slv_' || batch, user_id, 1, 'private',
    '{{"trainer": "command", "command": ["python", "train.py"]}}', '{{}}'
FROM plan WHERE n % 50 = 1;

INSERT INTO jobs (
    id, created_at, user_id, name, visibility, kind, tags, pinned, sweep_id, solver_id, owns_solver, dataset_id,
    params, allow_secrets, priority, nodes, millicpus, memory_mb, gpus, service_slots, needs, max_retries,
    version, state, attempt, lost_attempts, failed_attempts, started_at, finished_at, exit_code, metrics,
    warnings, has_model, reason_code, reason_message
)
SELECT id, created_at, user_id, 'experiment-' || batch,
    CASE WHEN batch % 3 = 0 THEN 'team' ELSE 'private' END, 'training',
    ARRAY['project-' || batch % 4, 'week-' || batch / 200] || CASE WHEN batch = 1 THEN ARRAY['paper'] END,
    batch = 2 OR n % 5000 = 0,
    CASE WHEN batch % 2 = 1 THEN 'swp_' || batch END, 'slv_' || batch, false,
    'ds_' || CASE WHEN batch = 1 THEN 'old' ELSE (batch / 1000)::text END,
    json_build_object('learning_rate', luck / 10, 'batch_size', 32, 'optimizer', 'adam'), '{{}}',
    CASE WHEN batch % 20 = 5 THEN 10 ELSE 0 END, 1, 1000, 0, 0, 0, '{{user_code}}', 0,
    CASE WHEN ran THEN 3 ELSE 1 END, state, ran::int, 0, (state = 'failed')::int,
    CASE WHEN ran THEN created_at + interval '5 minutes' * luck END,
    CASE WHEN ran THEN created_at + interval '50 minutes' * luck END,
    CASE state WHEN 'succeeded' THEN 0 WHEN 'failed' THEN 1 END,
    CASE
        WHEN state <> 'succeeded' THEN '{{}}'
        -- User 7's models were worse than any since, and only some models are classifiers.
        WHEN user_id = ({users})[7] THEN jsonb_build_object('loss', 2 + luck, 'accuracy', luck / 2)
        WHEN batch % 4 = 3 THEN jsonb_build_object('loss', 1 - luck)
        ELSE jsonb_build_object('loss', 1 - luck, 'accuracy', 0.5 + luck / 2)
    END,
    '{{}}', state = 'succeeded',
    CASE state WHEN 'queued' THEN 'waiting_for_turn' WHEN 'failed' THEN 'exit_code' END,
    CASE state WHEN 'queued' THEN 'Waiting for its turn.' WHEN 'failed' THEN 'python exited with status 1.' END
FROM plan, LATERAL (SELECT state <> 'queued' AS ran) AS past
ORDER BY n;

INSERT INTO last_values (job_id, name, value, job_seq, user_id)
SELECT id, key, value::float8, seq, user_id FROM jobs, jsonb_each(metrics) ORDER BY id, key;

INSERT INTO transitions (job_id, version, from_state, state, attempt, time)
SELECT id, step, (ARRAY[NULL, 'queued', 'running'])[step], (ARRAY['queued', 'running', state])[step],
    (step > 1)::int, created_at
FROM (SELECT id, state, created_at FROM plan ORDER BY id) AS sorted,
    unnest(CASE state WHEN 'queued' THEN ARRAY[1] ELSE ARRAY[1, 2, 3] END) AS step;

INSERT INTO ranks (
    job_id, attempt, rank, worker_id, millicpus, memory_mb, gpus, service_slots, state, lease_expires_at,
    stop_requested, log_complete
)
SELECT id, 1, 0, 'wrk_' || n % 16, 1000, 0, 0, 0, 'ended', created_at, false, true
FROM plan WHERE state <> 'queued' ORDER BY id;

INSERT INTO uses (holder_id, used_id) SELECT id, 'slv_' || batch FROM plan ORDER BY id;
