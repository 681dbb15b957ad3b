-- Let URLs be crawled and seeded again. The new epoch makes workers clear their caches of seen URLs.
-- KEYS: dupefilter, accepted seeds, state, saved dupefilter
-- ARGV: for each URL, its fingerprint and its name among the accepted seeds
-- Returns {1 if it was in the dupefilter, 1 if it had been accepted} for each.
local dupefilter, accepted, state, saved_dupefilter = unpack(KEYS)

local function remove(key, fingerprint)
  return redis.call(redis.call('TYPE', key).ok == 'zset' and 'ZREM' or 'SREM', key, fingerprint)
end

local found = {}
for i = 1, #ARGV, 2 do
  -- A first write that frees memory lets a full Redis run the script.
  local seen = remove(dupefilter, ARGV[i])
  -- Left in the copy, it would look as if a closing worker had deleted the dupefilter.
  local saved = remove(saved_dupefilter, ARGV[i])
  table.insert(found, {math.max(seen, saved), redis.call('SREM', accepted, ARGV[i + 1])})
end
redis.call('HINCRBY', state, 'epoch', 1)
return found
