local size_commands = {list = 'LLEN', set = 'SCARD', zset = 'ZCARD', hash = 'HLEN'}

local function type_of(key)
  local kind = redis.call('TYPE', key).ok
  return kind == 'bitmap' and 'string' or kind -- Only Kvrocks tells the two apart.
end

-- A key's type, and its number of entries in constant time (false if it has no such number).
local function type_and_size(key)
  local kind = type_of(key)
  if kind == 'none' then return kind, 0 end
  return kind, size_commands[kind] ~= nil and redis.call(size_commands[kind], key)
end

-- Redis does not undo a script that fails halfway, so a script checks its keys' types first.
local function wrong_type_among(key_types)
  for key, expected in pairs(key_types) do
    local found = type_of(key)
    if found ~= 'none' and found ~= expected then
      return 'WRONGTYPE the key ' .. key .. ' is a ' .. found .. ', not a ' .. expected
    end
  end
end
