-- Read job records, together with the time by which to judge their heartbeats' age.
-- KEYS: one for each job
-- ARGV: none
-- Returns the time in ms, then {job spec, heartbeat, requested stop, time of heartbeat} for each job.
-- include clock
local result = {now}
for i, job in ipairs(KEYS) do
  result[i + 1] = redis.call('HMGET', job, 'order', 'report', 'stop', 'seen')
end
return result
