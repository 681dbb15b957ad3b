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
  local record = call.job_prefix .. string.match(job, '[^~]*')
  local to_blame, struck = has_died and redis.call('HEXISTS', record, 'stop') == 0, {}
  local alone, description = unpack(redis.call('HMGET', lease, 'alone', 'if_it_dies'))
  local ids = newest_first(redis.call('HKEYS', held))
  for _, id in ipairs(ids) do
    local work = redis.call('HGET', held, id)
    if to_blame and id == alone then
      redis.call('HDEL', strikes, digest_of(work))
      redis.call('HINCRBY', state, 'finished', 1)
      record_failure(description, work)
      redis.call('HSET', lease, 'set_aside', redis.sha1hex(work))
    else
      if to_blame and alone == '' then
        local earlier = tonumber(redis.call('HGET', strikes, digest_of(work))) or 0
        if earlier < SUSPECT_STRIKES then
          redis.call('HINCRBY', strikes, digest_of(work), 1)
          table.insert(struck, digest_of(work))
        end
      end
      put_back(work)
    end
  end
  if string.match(redis.call('HGET', state, 'start') or '', '(.*)/') == job then
    redis.call('HDEL', state, 'start')
  end
  if #struck > 0 then redis.call('HSET', lease, 'struck', table.concat(struck, ' ')) end
  redis.call('DEL', held)
  redis.call('ZREM', workers, job)
  redis.call('EXPIRE', lease, LEASE_RECORD_SECONDS)
  return #ids
end

-- A worker that was taken for dead is back. If it was only cut off from Redis, undo the blame.
local function settle_blame(job, was_cut_off)
  local struck, set_aside = unpack(redis.call('HMGET', lease_of(job), 'struck', 'set_aside'))
  redis.call('HDEL', lease_of(job), 'struck', 'set_aside')
  if not was_cut_off then return end
  for digest in string.gmatch(struck or '', '%x+') do
    if redis.call('HINCRBY', strikes, digest, -1) <= 0 then redis.call('HDEL', strikes, digest) end
  end
  local work = set_aside and redis.call('HGET', failed_payloads, set_aside)
  if work then
    put_back(work)
    drop_failure(set_aside)
  end
end
