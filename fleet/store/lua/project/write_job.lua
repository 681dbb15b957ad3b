-- Write one field of a job's record, and delete the oldest records beyond the limit.
-- KEYS: job, all jobs, open jobs, the index of expiries
-- ARGV: job id, field, value, 1 if the job is open, jobs to keep, seconds to keep, job key prefix,
--   1 if the job works for a run
-- Returns the stop that was requested of the job, if any.
-- include clock
-- include expiry
local job, all_jobs, open_jobs, expiries = unpack(KEYS)
local id, part, value, is_open, kept_jobs, kept_seconds, job_prefix, is_of_run = unpack(ARGV)

-- A first write that frees memory lets a full Redis run the script, so heartbeats and stops
-- still get through.
redis.call('ZREMRANGEBYSCORE', open_jobs, '-inf', now - kept_seconds * 1000)

redis.call('HSET', job, part, value)
expire_later(expiries, job, kept_seconds * 1000)
if part == 'report' then redis.call('HSET', job, 'seen', now) end
-- Redis has lost its spec, so its run does not count on it, or is lost too.
if is_of_run == '1' and redis.call('HEXISTS', job, 'order') == 0 then redis.call('HSETNX', job, 'stop', 'close') end
if is_open == '1' then redis.call('ZADD', open_jobs, now, id) else redis.call('ZREM', open_jobs, id) end

redis.call('ZADD', all_jobs, now, id)
for _, oldest in ipairs(redis.call('ZRANGE', all_jobs, 0, -kept_jobs - 1)) do
  redis.call('ZREM', all_jobs, oldest)
  if not redis.call('ZSCORE', open_jobs, oldest) then
    redis.call('DEL', job_prefix .. oldest)
    redis.call('ZREM', expiries, job_prefix .. oldest)
  end
end
return redis.call('HGET', job, 'stop')
