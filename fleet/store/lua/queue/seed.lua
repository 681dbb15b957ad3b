-- Add one batch of seeds, whole or not at all. Safe to repeat.
-- KEYS: start URLs, this run's receipt, accepted seeds, state, the index of expiries
-- ARGV: the batch's number, the start key's type, the priority, the name to accept it under (or ''),
--   the seeds with a newline after each, seconds to keep the receipt
-- Returns {seeds that this run has added, seeds that it has sent}.
-- include clock
-- include expiry
local start, receipt, accepted, state, expiries = unpack(KEYS)
local number, kind, priority, name, text, life = unpack(ARGV)
number, priority = tonumber(number), tonumber(priority)

local last = redis.call('HMGET', receipt, 'number', 'added', 'sent')
local added, sent = tonumber(last[2]) or 0, tonumber(last[3]) or 0
if number <= (tonumber(last[1]) or 0) then return {added, sent} end

local seeds, from = {}, 1
while from <= #text do
  local newline = string.find(text, '\n', from, true)
  seeds[#seeds + 1] = string.sub(text, from, newline - 1)
  from = newline + 1
end

-- Spiders take the highest score first. Each seed scores a hair below the last of its priority.
local function add_in_order()
  local step = 2 ^ -32
  local floor = '(' .. (priority - 0.5)
  local lowest = redis.call('ZRANGEBYSCORE', start, floor, priority, 'WITHSCORES', 'LIMIT', 0, 1)[2]
  local first, scored = lowest and tonumber(lowest) - step or priority, {}
  for i, seed in ipairs(seeds) do
    scored[2 * i - 1], scored[2 * i] = string.format('%.17g', first - (i - 1) * step), seed
  end
  return redis.call('ZADD', start, 'GT', unpack(scored))
end

-- A full Redis refuses only a script's first write, so the seeds and the receipt stay in step.
if #seeds > 0 then
  if kind == 'set' then
    added = added + redis.call('SADD', start, unpack(seeds))
  elseif kind == 'zset' then
    added = added + add_in_order()
  else -- Spiders read a list from the left.
    redis.call(priority > 0 and 'LPUSH' or 'RPUSH', start, unpack(seeds))
    added = added + #seeds
    -- A list has no scores, so this tells workers how many are to go to the front of their lines.
    if priority > 0 then redis.call('HINCRBY', state, 'urgent_seeds', #seeds) end
  end
end
sent = sent + #seeds
redis.call('HSET', receipt, 'number', number, 'added', added, 'sent', sent)
expire_later(expiries, receipt, life * 1000)
if name ~= '' then redis.call('SADD', accepted, name) end
return {added, sent}
