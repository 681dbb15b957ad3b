-- Note how much work is left, at most about once a second, for the estimate of the time left.
-- The state's `backlog` is a JSON array of the latest [time in ms, seeds and requests left].
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with `max_gap_ms`, after which old samples say nothing
-- Returns nothing.
-- include clock
-- include size
-- include crawl
local STEP_MS, SAMPLES = 900, 60

local samples = cjson.decode(redis.call('HGET', state, 'backlog') or '[]')
local age = #samples > 0 and now - samples[#samples][1] or math.huge
if age >= 0 and age < STEP_MS then return end

local left = counter('parked') + count_in_flight()
for _, key in ipairs({queue, unpack(start_keys)}) do
  left = left + (select(2, type_and_size(key)) or 0)
end
if left == 0 then
  if #samples > 0 then redis.call('HDEL', state, 'backlog') end
  return
end
if age < 0 or age > call.max_gap_ms then samples = {} end
table.insert(samples, {now, left})
if #samples > SAMPLES then table.remove(samples, 1) end
redis.call('HSET', state, 'backlog', cjson.encode(samples))
