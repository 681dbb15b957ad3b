-- The crawl's list of failures.
local RECENT_FAILURES = 20
-- Keeps a call short. If that many don't make enough room, the list grows instead.
local MAX_EVICTIONS = 200
local LASTING_REASONS = {
  ['HTTP 404'] = true, ['HTTP 410'] = true, ['file: HTTP 404'] = true, ['file: HTTP 410'] = true,
  ['file: ignored'] = true, ['file: not stored'] = true,
}
-- The ids of the listed failures that a retry would not mend.
local lasting_failures = call.prefix .. 'lasting-failures'

local function count_failure(failure, amount)
  add_to(site_failed, site_in(failure.url), amount)
  add_to(call.prefix .. 'failure-reasons', failure.reason, amount)
end

local function drop_failure(id)
  local size = redis.call('HSTRLEN', failures, id) + redis.call('HSTRLEN', failed_payloads, id)
  if size == 0 then return end
  local description = redis.call('HGET', failures, id)
  if description then count_failure(cjson.decode(description), -1) end
  redis.call('HDEL', failures, id)
  redis.call('HDEL', failed_payloads, id)
  redis.call('SREM', lasting_failures, id)
  redis.call('HINCRBY', state, 'failure_bytes', -size)
end

local function is_file(failure) return string.sub(failure.reason, 1, 6) == 'file: ' end

local function is_lasting(failure)
  return failure.retryable == false or LASTING_REASONS[failure.reason]
end

local function count_unlisted(failure)
  count_failure(failure, 1)
  redis.call('HINCRBY', unlisted, failure.reason, 1)
  redis.call('HINCRBY', state, 'unlisted', 1)
end

local function has_room_for(size)
  return redis.call('HLEN', failures) < call.max_failures
    and counter('failure_bytes') + size <= call.max_failure_bytes
end

local function make_room_for(size)
  for _ = 1, MAX_EVICTIONS do
    local id = not has_room_for(size) and redis.call('SPOP', lasting_failures)
    if not id then return end
    -- An earlier release did not update the set, so the failure may have gone or changed.
    local description = redis.call('HGET', failures, id)
    local failure = description and cjson.decode(description)
    if failure and is_lasting(failure) then
      drop_failure(id)
      count_unlisted(failure)
    end
  end
end

-- List a failure, with the work to retry if there is any. The limits hold for lasting failures,
-- which are then only counted. Any other is the last copy of its work, and is always kept.
local function record_failure(description, work)
  local failure = cjson.decode(description)
  -- Many items may name one file.
  local id = redis.sha1hex(not is_file(failure) and work or failure.url .. failure.reason)
  local size = #description + #(work or '')
  drop_failure(id)
  if not is_lasting(failure) then
    make_room_for(size)
  elseif has_room_for(size) then
    redis.call('SADD', lasting_failures, id)
  else
    return count_unlisted(failure)
  end
  redis.call('HSET', failures, id, description)
  count_failure(failure, 1)
  if work then redis.call('HSET', failed_payloads, id, work) end
  redis.call('HINCRBY', state, 'failure_bytes', size)
  -- The hash is too large to search for the latest, so their ids are kept apart.
  local ids = id .. ' ' .. (redis.call('HGET', state, 'recent_failures') or '')
  redis.call('HSET', state, 'recent_failures', string.sub(ids, 1, RECENT_FAILURES * (#id + 1)))
end

return drop_failure, is_file, record_failure
