# What Kafka Connect's transforms do with a key or a value, for the expressions that `import connect` writes.
#
# A value with no schema is plain JSON. One with a schema is [nan, SCHEMA, PAYLOAD], which no record can hold
# and no event can carry. A struct's payload is an object of such values. A logical type stands in SCHEMA.type.

def _typed($schema): [nan, $schema, .];
def _is_typed: type == "array" and (.[0] | type == "number" and isnan);
def _payload: if _is_typed then .[2] end;
def _is_struct: _is_typed and .[1].type == "struct";
def _object: if type != "object" then error("Connect needs an object here") end;
def _type:
  if _is_typed then .[1].type
  elif type == "number" then if _is_integer then "int64" else "double" end
  elif type == "object" then "map"
  else type
  end;

def _with_logical_type:
  (.name | strings | select(startswith("org.apache.kafka.connect.data.")) | .[30:]
    | select(IN("Date", "Time", "Timestamp", "Decimal"))) as $type | .type = $type;

# As JsonConverter does, it drops a field that the schema lacks, and reads a mistyped number as 0.
def _read($given):
  if $given == null then . else
    (first($given | _with_logical_type) // $given) as $schema | $schema.type as $type
    | if . == null then $schema.default end
    | if . == null then .
      elif $type == "string" then strings // null
      elif $type == "struct" then
        _object as $fields | [$schema.fields[] as $it | {($it.field): ($fields[$it.field] | _read($it))}] | add // {}
      elif $type | IN("int8", "int16", "int32", "int64") then numbers // 0 | _java_cast(["Decimal", $type])
      elif $type == "double" then numbers // 0 | _java_cast(["double", "float64"])
      elif $type == "float" then numbers // 0 | _java_cast(["double", "float32"])
      elif $type == "boolean" then . == true
      elif $type == "bytes" then strings // null
      elif $type == "array" then [.[]? | _read($schema.items)]
      elif $type == "map" and $schema.keys.type == "string" then _object | map_values(_read($schema.values))
      elif $type == "map" and type == "array" and all(type == "array" and length == 2) then
        map([(.[0] | _read($schema.keys)), (.[1] | _read($schema.values))])
      elif $type == "Decimal" then if type != "number" then _decimal_of_bytes($schema.parameters.scale | tonumber) end
      elif ($type | IN("Date", "Time", "Timestamp")) and _is_integer then .
      else error("the payload does not fit its schema")
      end
    | if . == null and $schema.optional != true then error("a field that the schema requires is null or missing") end
    | _typed($schema)
  end;

def connect_read:
  if . == null then .
  elif type == "object" and keys == ["payload", "schema"] then .schema as $schema | .payload | _read($schema)
  else error("with schemas.enable=true, Connect needs an object of schema and payload alone")
  end;

def connect_read_as($type):
  if . != null and type != "string" then error("connect_read_as is for the formats text and base64") end
  | _typed({type: $type});

def connect_payload:
  if _is_typed then
    .[1] as $schema | .[2]
    | if . != null and $schema.type == "Decimal" then _bytes_of_decimal($schema.parameters.scale | tonumber)
      else connect_payload
      end
  elif type == "object" or type == "array" then map_values(connect_payload)
  end;

def connect_is_null: _payload == null;

# A struct gets no field that `f` only looked for: its own nulls all have a schema.
def connect_fields(f):
  if connect_is_null then .
  elif _is_struct then .[2] |= (f | with_entries(select(.value != null)))
  elif _is_typed then error("Connect needs a struct here")
  else _object | f
  end;

def connect_require($names):
  if connect_is_null then error("Connect's transform fails on a null")
  elif _is_struct then if $names - (.[2] | keys) != [] then error("the schema has no such field") end
  else connect_fields(.)
  end;
def connect_require: connect_require([]);
def connect_require_schema: if . != null and (_is_struct | not) then error("Connect needs a struct here") end;

def connect_extract($path):
  reduce $path[] as $name (.;
    if _is_struct then
      .[2][$name]
      // (select(.[2] == null) | .[1].fields[] | select(.field == $name) as $it | null | _typed({optional: false} + $it))
      // error("the schema has no such field")
    elif _is_typed then error("Connect needs a struct here")
    elif . != null then _object | .[$name]
    end);

def connect_hoist($name):
  if _is_typed | not then {($name): .}
  elif .[2] == null and .[1].optional == false then error("a field that the schema requires is null or missing")
  else {($name): .} | _typed({type: "struct"})
  end;

# `$paths` has the path of each field to take, under its new name.
def connect_pick($paths):
  connect_require as $whole | $paths | map_values(. as $path | $whole | connect_extract($path))
  | if $whole | _is_typed then _typed({type: "struct"}) end;

def connect_record_time: if . < 0 then null end | _typed({type: "Timestamp"});

def connect_insert($new):
  if _is_struct then
    connect_fields(if keys - ($new | keys) != keys then error("the schema already has this field") end + $new)
  else connect_fields(. + ($new | map_values(_payload | values)))
  end;

# Of two fields with one name, Connect keeps either, by the order of a hash table.
def _distinct_entries:
  length as $count | from_entries | if length < $count then error("two fields would get the same name") end;

def connect_rename($names):
  _is_struct as $is_struct
  | connect_fields(
      . as $old | to_entries | map(.key |= ($names[.] // .)) | _distinct_entries | . as $new
      | if $is_struct and any($names | to_entries[]; .key as $from | .value as $to | $new[$to] and ($old[$from] | not))
        then error("the schema has no such field")
        end);

def connect_flatten($delimiter):
  def entries($prefix):
    to_entries[] | (if $prefix == "" then .key else $prefix + $delimiter + .key end) as $key | .value
    | if _is_struct then
        .[2] // ([.[1].fields[] | {(.field): (. as $it | null | _read($it + {optional: true}))}] | add // {})
        | entries($key)
      elif _is_typed and _type == "map" then error("Connect can't flatten a map that has a schema")
      elif type == "object" then entries($key)
      else {key: $key, value: .}
      end;
  connect_fields([entries("")] | _distinct_entries);

def connect_cast($to):
  _type as $from | _is_typed as $is_typed | _payload
  | if . == null then .
    elif $from | IN("struct", "map", "array") then error("Connect can't cast an object or an array")
    elif $from == "bytes" and $to != "string" then error("Connect casts bytes only to a string")
    elif $to == "string" and ($from | IN("Date", "Time", "Timestamp")) then
      (if $from == "Date" then . * 86400000 end) as $millis | $millis
      | _java_time({from: "Timestamp", to: "string", format: (
          if $millis < 86400000 then "HH:mm:ss.SSS'Z'"
          elif $millis % 86400000 == 0 then "yyyy-MM-dd"
          else "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'"
          end)})
    else _java_cast([$from, $to])
    end
  | if $is_typed then _typed({type: ({float32: "float", float64: "double"}[$to] // $to)}) end;

def _mask(by_type):
  if connect_is_null then .
  else (_type | by_type // error("Connect can't mask a field of this type")) as [$masked]
    | if _is_typed then .[2] = $masked else $masked end
  end;

def connect_mask:
  (_payload | type) as $form
  | _mask(
      if . == "string" then [""]
      elif . == "boolean" then [false]
      elif . == "double" or . == "float" then [0.0]
      elif $form == "number" then [0]
      elif . == "array" or . == "map" then if $form == "array" then [[]] else [{}] end
      else null
      end);

def connect_mask($text):
  def number: try ($text | tonumber) catch error("the mask is no number, and the field is one");
  _mask(
    . as $type
    | if . == "string" then [$text]
      elif . == "Decimal" then [number]
      elif . == "double" then [number | _java_cast(["double", "float64"])]
      elif . == "float" then [number | _java_cast(["double", "float32"])]
      elif startswith("int") then [number | _java_cast(["Decimal", $type])]
      else null
      end);

# `$how` has `to`, and may have `format` and `unit`. JSON has no date, so one gets a schema in any record.
def connect_timestamp($how):
  if . == null then . else
    ({int64: "unix", string: "string", Date: "Date", Time: "Time", Timestamp: "Timestamp"}[_type]
      // error("Connect reads a time only from a string, an int64 or a time")) as $from
    | (_is_typed or ($how.to | IN("unix", "string") | not)) as $is_typed
    | _payload | if . != null then _java_time($how + {from: $from}) end
    | if $is_typed then _typed({type: (if $how.to == "unix" then "int64" else $how.to end)}) end
  end;

def connect_timestamp($name; $how):
  if _is_typed then connect_require_schema end | connect_fields(.[$name] |= connect_timestamp($how));
