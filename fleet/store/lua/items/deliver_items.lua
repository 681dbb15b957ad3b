-- Append a run's items to the spider's own lists. Safe to repeat. An attempt leaves out as many
-- copies of an item as the earlier attempts have delivered. See Delivery in items.py.
-- KEYS: the run's record of deliveries
-- ARGV: the attempt's number; how many of its entries came before these; then the entries
-- Returns nothing.
-- include size
local ledger, attempt, first = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])
local latest, done = unpack(redis.call('HMGET', ledger, 'attempt', 'entries'))
latest = tonumber(latest) or 0
if attempt < latest then return end
done = attempt == latest and math.max(done, first) or first

local items, key_types = {}, {}
for i = 3 + done - first, #ARGV do
  local gap = string.find(ARGV[i], '\0', 1, true)
  local key = string.sub(ARGV[i], 1, gap - 1)
  items[#items + 1] = {key, string.sub(ARGV[i], gap + 1), string.sub(redis.sha1hex(ARGV[i]), 1, 16)}
  key_types[key] = 'list'
end
local wrong_type = wrong_type_among(key_types)
if wrong_type then return redis.error_reply(wrong_type) end

redis.call('HSET', ledger, 'attempt', attempt, 'entries', done + #items)
for _, each in ipairs(items) do
  local key, item, digest = unpack(each)
  local by, copies, most = string.match(redis.call('HGET', ledger, digest) or '0 0 0', '(%d+) (%d+) (%d+)')
  copies = tonumber(by) == attempt and copies + 1 or 1
  if copies > tonumber(most) then redis.call('RPUSH', key, item) end
  redis.call('HSET', ledger, digest, attempt .. ' ' .. copies .. ' ' .. math.max(copies, most))
end
