-- Replace a run's record and index it, unless someone has changed the record since it was read.
-- KEYS: the run, all runs, its spider's runs, open runs, ended runs, the hash of their series
-- ARGV: run id, the revision that was read, the new record, when it was created,
--   1 if it is open, 1 if it is going, seconds to list it among the ended
-- Returns 1 if it was replaced, or else 0.
local run, all_runs, spider_runs, open_runs, ended_runs, series = unpack(KEYS)
local id, revision, record, created_at, is_open, is_going, ended_seconds = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local stored = redis.call('GET', run)
local before = stored and cjson.decode(stored) or {revision = 0, outcome = 'queued'}
if before.revision ~= tonumber(revision) then return 0 end

-- A first write that frees memory lets a full Redis run the script, so that runs can still end.
redis.call('ZREMRANGEBYSCORE', ended_runs, '-inf', now - ended_seconds)

redis.call('SET', run, record)
-- A lasting crawl can be resumed with other arguments, or by a schedule.
if before.kind == 'start' then redis.call('HDEL', series, id) end
redis.call('ZADD', all_runs, created_at, id)
redis.call('ZADD', spider_runs, created_at, id)
if is_open == '1' then redis.call('ZADD', open_runs, created_at, id) else redis.call('ZREM', open_runs, id) end
if is_going == '0' and (before.outcome == 'queued' or before.outcome == 'running') then
  redis.call('ZADD', ended_runs, string.format('%.6f', now), id)
end
return 1
