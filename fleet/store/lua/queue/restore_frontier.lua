-- Drop the saved queue and dupefilter, first merging them back if a worker deleted the originals.
-- KEYS: queue, dupefilter, saved queue, saved dupefilter, state
-- ARGV: none
-- Returns 1 if they were merged back, or else 0.
-- include size
local queue, dupefilter, saved_queue, saved_dupefilter, state = unpack(KEYS)
if redis.call('HDEL', state, 'saved') == 0 then return 0 end

local function merge(key, saved)
  local kind = type_of(saved)
  if kind == 'none' then return end
  if redis.call('EXISTS', key) == 0 or kind == 'string' then
    redis.call('RENAME', saved, key)
  elseif kind == 'set' then
    redis.call('SUNIONSTORE', key, key, saved)
  elseif kind == 'zset' then
    redis.call('ZUNIONSTORE', key, 2, key, saved, 'AGGREGATE', 'MIN')
  else
    while redis.call('LMOVE', saved, key, 'LEFT', 'RIGHT') do end
  end
end

-- A dupefilter never loses an entry by itself. Without one, an absent queue is the only sign.
local function was_deleted()
  local kind = type_of(saved_dupefilter)
  if kind == 'none' then
    return redis.call('EXISTS', saved_queue) > redis.call('EXISTS', queue)
  elseif kind == 'set' then
    for _, seen in ipairs(redis.call('SRANDMEMBER', saved_dupefilter, 100)) do
      if redis.call('SISMEMBER', dupefilter, seen) == 0 then return true end
    end
  end
  return redis.call('EXISTS', dupefilter) == 0
end

local deleted = was_deleted()
if deleted then
  merge(queue, saved_queue)
  merge(dupefilter, saved_dupefilter)
end
redis.call('UNLINK', saved_queue, saved_dupefilter)
return deleted and 1 or 0
