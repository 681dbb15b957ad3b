-- A death can't say which request caused it, so each one that was held gets a strike. With two, a
-- request is run alone. Only a death then counts as its third, which spares its neighbours.
local SUSPECT_STRIKES = 2
-- How long a revoked worker can come back and still learn whether its last call was applied.
local LEASE_RECORD_SECONDS = 7 * 86400

local function newest_first(ids)
  local function rank(id)
    local sequence, index = string.match(id, '(%d+):(%d+)')
    return sequence * 100000 + index
  end
  table.sort(ids, function(a, b) return rank(a) > rank(b) end)
  return ids
end

-- Take back all that a worker holds. Whatever it sends for that work later is refused.
local function revoke(job, has_died)
  local lease, held = lease_of(job), held_by(job)
  local to_blame = has_died and redis.call('HEXISTS', call.job_prefix .. job, 'stop') == 0
  local alone, description = unpack(redis.call('HMGET', lease, 'alone', 'if_it_dies'))
  local ids = newest_first(redis.call('HKEYS', held))
  for _, id in ipairs(ids) do
    local work = redis.call('HGET', held, id)
    if to_blame and id == alone then
      redis.call('HDEL', strikes, digest_of(work))
      redis.call('HINCRBY', state, 'finished', 1)
      record_failure(description, work)
    else
      if to_blame and alone == '' then
        local earlier = tonumber(redis.call('HGET', strikes, digest_of(work))) or 0
        redis.call('HSET', strikes, digest_of(work), math.min(earlier + 1, SUSPECT_STRIKES))
      end
      put_back(work)
    end
  end
  if string.match(redis.call('HGET', state, 'start') or '', '(.*)/') == job then
    redis.call('HDEL', state, 'start')
  end
  redis.call('DEL', held)
  redis.call('ZREM', workers, job)
  redis.call('EXPIRE', lease, LEASE_RECORD_SECONDS)
  return #ids
end
