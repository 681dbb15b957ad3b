-- Read job records together with the clock that their heartbeats are judged by.
-- KEYS: jobs
-- Returns the time, then {order, report, stop, seen} for each job.
-- include clock
local result = {now}
for i, job in ipairs(KEYS) do
  result[i + 1] = redis.call('HMGET', job, 'order', 'report', 'stop', 'seen')
end
return result
