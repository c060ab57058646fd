// Singly linked lists of anything with a `next`. The standard containers would export symbols.
#ifndef SG_EMULATOR_LIST_H
#define SG_EMULATOR_LIST_H

namespace {

template <class T> struct List
{
  T *first = nullptr;

  T *add(T *item)
  {
    item->next = first;
    return first = item;
  }

  void destroy(T *item)
  {
    T **link = &first;
    while (*link != item) link = &(*link)->next;
    *link = item->next;
    delete item;
  }

  template <class Test> T *find(Test test) const
  {
    T *item = first;
    while (item != nullptr && !test(*item)) item = item->next;
    return item;
  }

  bool has(const T *wanted) const
  {
    return find([=](const T &item) { return &item == wanted; }) != nullptr;
  }
};

}

#endif
