#include "tests/fuzz/mutate_message.h"

#include <google/protobuf/descriptor.h>

#include <array>
#include <cmath>
#include <vector>

namespace warpfold::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

struct Slot {
  Message* message;
  const FieldDescriptor* field;
};

// Lists the fields that are set and, for each message, one of all that it could have.
void ListSlots(Message& message, Random& random, std::vector<Slot>& slots) {
  const Reflection& reflection = *message.GetReflection();
  if (const int count = message.GetDescriptor()->field_count(); count > 0) {
    slots.push_back({&message, message.GetDescriptor()->field(static_cast<int>(random() % count))});
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    slots.push_back({&message, field});
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      ListSlots(*reflection.MutableMessage(&message, field), random, slots);
      continue;
    }
    for (int k = 0; k < reflection.FieldSize(message, field); ++k) {
      ListSlots(*reflection.MutableRepeatedMessage(&message, field, k), random, slots);
    }
  }
}

template <typename T, typename Value>
void Put(const Slot& slot, const Value& value, Random& random,
         void (Reflection::*set)(Message*, const FieldDescriptor*, T) const,
         void (Reflection::*add)(Message*, const FieldDescriptor*, T) const) {
  const auto [message, field] = slot;
  const Reflection* reflection = message->GetReflection();
  (reflection->*(field->is_repeated() ? add : set))(message, field, static_cast<T>(value));
  if (!field->is_repeated()) return;
  const int size = reflection->FieldSize(*message, field);
  reflection->SwapElements(message, field, size - 1, static_cast<int>(random() % size));
  if (size > 1 && random() % 4 != 0) reflection->RemoveLast(message, field);
}

void PutMessage(const Slot& slot) {
  const auto [message, field] = slot;
  const Reflection& reflection = *message->GetReflection();
  if (!field->is_repeated()) {
    reflection.MutableMessage(message, field);
    return;
  }
  const int size = reflection.FieldSize(*message, field);
  Message& added = *reflection.AddMessage(message, field);
  if (size > 0) added.CopyFrom(reflection.GetRepeatedMessage(*message, field, size - 1));
}

}  // namespace

void MutateMessage(Message& message, std::span<const std::string> words, Random& random) {
  std::vector<Slot> slots;
  ListSlots(message, random, slots);
  const Slot slot = slots[random() % slots.size()];
  if (random() % 8 == 0) return slot.message->GetReflection()->ClearField(slot.message, slot.field);

  using R = Reflection;
  const int64_t number = EdgyNumber(4, random);
  const std::array<double, 5> reals = {static_cast<double>(number), 0.5, 1e300, INFINITY, NAN};
  switch (slot.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return Put(slot, number, random, &R::SetInt32, &R::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return Put(slot, number, random, &R::SetInt64, &R::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return Put(slot, number, random, &R::SetUInt64, &R::AddUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Put(slot, reals[random() % reals.size()], random, &R::SetDouble, &R::AddDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return Put(slot, random() % 2, random, &R::SetBool, &R::AddBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return Put(slot, random() % (slot.field->enum_type()->value_count() + 1), random,
                 &R::SetEnumValue, &R::AddEnumValue);
    case FieldDescriptor::CPPTYPE_STRING:
      return Put<std::string>(slot,
                              slot.field->type() == FieldDescriptor::TYPE_BYTES
                                  ? std::string(random() % 200, '\1')
                                  : words[random() % words.size()],
                              random, &R::SetString, &R::AddString);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return PutMessage(slot);
    default:
      Require(false, "the API has no field of another type");
  }
}

}  // namespace warpfold::fuzz
