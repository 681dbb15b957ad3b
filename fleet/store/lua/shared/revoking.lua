-- Nobody can tell which request crashed a worker, so each one that it held has its crash count
-- raised. At two, the request is a suspect and is run alone. Only a crash then fails it, so the
-- requests that happened to be in flight beside it are spared.
local SUSPECT_CRASHES = 2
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
  local has_crashed, counted = has_died and redis.call('HEXISTS', record, 'stop') == 0, {}
  local isolated, description = unpack(redis.call('HMGET', lease, 'alone', 'if_it_dies'))
  local ids = newest_first(redis.call('HKEYS', held))
  for _, id in ipairs(ids) do
    local work = redis.call('HGET', held, id)
    if has_crashed and id == isolated then
      redis.call('HDEL', crash_counts, digest_of(work))
      redis.call('HINCRBY', state, 'finished', 1)
      record_failure(description, work)
      redis.call('HSET', lease, 'set_aside', redis.sha1hex(work))
    else
      if has_crashed and isolated == '' then
        local earlier = tonumber(redis.call('HGET', crash_counts, digest_of(work))) or 0
        if earlier < SUSPECT_CRASHES then
          redis.call('HINCRBY', crash_counts, digest_of(work), 1)
          table.insert(counted, digest_of(work))
        end
      end
      put_back(work)
    end
  end
  if string.match(redis.call('HGET', state, 'start') or '', '(.*)/') == job then
    redis.call('HDEL', state, 'start')
  end
  if #counted > 0 then redis.call('HSET', lease, 'struck', table.concat(counted, ' ')) end
  for id in take_staged_parts(job) do redis.call('HDEL', parts, id) end
  redis.call('UNLINK', held, room_of(job))
  redis.call('ZREM', workers, job)
  expire_later(expiries, lease, LEASE_RECORD_SECONDS * 1000)
  return #ids
end

-- A revoked worker is back. If it was only cut off from Redis, no request of its caused a crash.
local function correct_crash_counts(job, was_cut_off)
  local counted, failure_id = unpack(redis.call('HMGET', lease_of(job), 'struck', 'set_aside'))
  redis.call('HDEL', lease_of(job), 'struck', 'set_aside')
  if not was_cut_off then return end
  for digest in string.gmatch(counted or '', '%x+') do
    local left = redis.call('HINCRBY', crash_counts, digest, -1)
    if left <= 0 then redis.call('HDEL', crash_counts, digest) end
  end
  local work = failure_id and redis.call('HGET', failed_payloads, failure_id)
  if work then
    put_back(work)
    drop_failure(failure_id)
  end
end

return SUSPECT_CRASHES, revoke, correct_crash_counts
