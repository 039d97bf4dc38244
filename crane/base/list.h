/* An intrusive doubly linked list. Zeroed, a list is empty and a node is on no list. */
#pragma once

#include <stddef.h>

struct node {
    struct node *previous, *next;
};

struct list {
    struct node *first, *last;
};

#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

static inline void *list_owner(struct node *node, size_t offset)
{
    return node ? (char *)node - offset : NULL;
}

/* These take a type whose member `node` is on the list. */
#define list_entry(pointer, type) ((type *)list_owner(pointer, offsetof(type, node)))
#define list_first(list, type) list_entry((list)->first, type)
#define list_next(item) list_entry((item)->node.next, __typeof__(*(item)))

#define list_for_each(type, item, list)                                                            \
    for (type *item = list_first(list, type); item; item = list_next(item))

/* The body may remove or free the current item, and no other. */
#define list_for_each_safe(type, item, list)                                                       \
    for (type *item = list_first(list, type), *item##_next;                                        \
         item && (item##_next = list_next(item), 1); item = item##_next)

static inline void list_append(struct list *list, struct node *node)
{
    *node = (struct node){.previous = list->last};
    *(list->last ? &list->last->next : &list->first) = node;
    list->last = node;
}

static inline void list_prepend(struct list *list, struct node *node)
{
    *node = (struct node){.next = list->first};
    *(list->first ? &list->first->previous : &list->last) = node;
    list->first = node;
}

/* Moves all of `from` to the end of `list`. */
static inline void list_splice(struct list *list, struct list *from)
{
    if (!from->first)
        return;
    from->first->previous = list->last;
    *(list->last ? &list->last->next : &list->first) = from->first;
    list->last = from->last;
    *from = (struct list){0};
}

static inline void list_remove(struct list *list, struct node *node)
{
    *(node->previous ? &node->previous->next : &list->first) = node->next;
    *(node->next ? &node->next->previous : &list->last) = node->previous;
    *node = (struct node){0};
}
