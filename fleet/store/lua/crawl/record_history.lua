-- Add what a worker has done since its last call to the crawl's history, and note the queue's depth.
-- It is safe to repeat: the worker sends its totals, and only their growth is added.
-- A bucket of history is the JSON array [start in seconds, greatest depth or false, each total's sum].
-- KEYS: job, queue, state, the index of expiries, then one sorted set of buckets for each tier
-- ARGV: the job's field for this process, its start in ms, its totals, the tiers (both as JSON),
--   1 if there is a queue, and the seconds to keep the job if it is the crawl's own copy (else 0),
--   and as JSON the state's field that each total also adds to, if any
-- Returns nothing.
-- include clock
-- include expiry
-- include size
local job, queue, state, field = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local totals, tiers = cjson.decode(ARGV[3]), cjson.decode(ARGV[4])
-- The depth now stands for the buckets that a late heartbeat skipped, but not for an outage.
local DEPTH_REACH_MS = 10000

if ARGV[6] == '0' and redis.call('EXISTS', job) == 0 then return end
local stored = redis.call('HGET', job, field)
local last = stored and cjson.decode(stored) or {time = tonumber(ARGV[2]), totals = {}}
local since, growth = math.min(last.time, now - 1), {}
for i, total in ipairs(totals) do
  local before = last.totals[i] or 0
  totals[i] = math.max(total, before)
  growth[i] = totals[i] - before
end
-- A full Redis refuses this first write, and the next call that gets through catches up.
redis.call('HSET', job, field, cjson.encode({time = now, totals = totals}))
if ARGV[6] ~= '0' then expire_later(KEYS[4], job, ARGV[6] * 1000) end
for i, name in ipairs(cjson.decode(ARGV[7])) do
  if growth[i] > 0 then redis.call('HINCRBY', state, name, growth[i]) end
end

local depth = ARGV[5] == '1' and select(2, type_and_size(queue))
local parked, own_requests = unpack(redis.call('HMGET', state, 'parked', 'own_requests'))
depth = depth and depth + (parked or 0) + (own_requests or 0)

local function add(key, start, share, depth_is_known)
  local old = redis.call('ZRANGEBYSCORE', key, start, start)[1]
  local bucket = old and cjson.decode(old) or {start, false}
  if depth and depth_is_known then bucket[2] = math.max(depth, bucket[2] or 0) end
  for i, amount in ipairs(growth) do
    bucket[i + 2] = math.floor(((bucket[i + 2] or 0) + amount * share) * 1000 + 0.5) / 1000
  end
  local new = cjson.encode(bucket)
  if new == old then return end
  redis.call('ZADD', key, start, new)
  if old then redis.call('ZREM', key, old) end
end

-- The growth is spread over the time that it took, so a late call makes no spike.
for i, tier in ipairs(tiers) do
  local key, step, kept = KEYS[i + 4], tier[1] * 1000, tier[2] * 1000
  local from = math.max(since, now - kept)
  for start = from - from % step, now, step do
    local finish = math.min(start + step, now)
    local share = (finish - math.max(start, from)) / (now - since)
    add(key, start / 1000, share, now - finish < DEPTH_REACH_MS)
  end
  redis.call('ZREMRANGEBYSCORE', key, '-inf', (now - kept - step) / 1000)
  redis.call('PEXPIRE', key, kept)
end
