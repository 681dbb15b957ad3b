-- The rules of `fleet exclude`: a hash of each rule's count of drops, and a `version`.
local exclusions = call.prefix .. 'exclusions'

local function count_excluded(rule, count)
  redis.call('HINCRBY', state, 'count:dropped:excluded', count)
  if redis.call('HEXISTS', exclusions, rule) == 1 then
    redis.call('HINCRBY', exclusions, rule, count)
  end
end

-- The whole hash, unless the worker already has this version of it.
local function changed_exclusions(known_version)
  local version = redis.call('HGET', exclusions, 'version') or ''
  return version ~= known_version and redis.call('HGETALL', exclusions)
end
