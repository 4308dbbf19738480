/* Results are plain C memory, so reading and freeing them never waits for Python. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

typedef struct {
  tolka_result **nodes;
  size_t count, capacity;
} node_list;

struct tolka_result {
  char *name, *text;
  float *values;
  size_t text_size, value_count;
  node_list items, fields;
};

/* With a NUL after it. */
static void *copy(const void *data, size_t size) {
  char *made = malloc(size + 1);
  if (made) {
    memcpy(made, data, size);
    made[size] = '\0';
  }
  return made;
}

static int append(node_list *list, tolka_result *node) {
  if (list->count == list->capacity) {
    size_t capacity = 2 * list->capacity + 4;
    tolka_result **grown = realloc(list->nodes, capacity * sizeof *grown);
    if (!grown) return 0;
    list->nodes = grown;
    list->capacity = capacity;
  }
  list->nodes[list->count++] = node;
  return 1;
}

tolka_result *result_add(tolka_result *parent, const char *name) {
  tolka_result *node = calloc(1, sizeof *node);
  if (!node || !parent) return node;
  if (name ? (node->name = copy(name, strlen(name))) && append(&parent->fields, node)
           : append(&parent->items, node))
    return node;
  tolka_result_free(node);
  return NULL;
}

int result_fill(tolka_result *node, const char *text, size_t size, const float *values,
                size_t count) {
  if (size && !(node->text = copy(text, size))) return 0;
  if (count && !(node->values = copy(values, count * sizeof *values))) return 0;
  node->text_size = size;
  node->value_count = count;
  return 1;
}

tolka_text tolka_result_text(const tolka_result *result) {
  if (!result || !result->text) return (tolka_text){"", 0};
  return (tolka_text){result->text, result->text_size};
}

const float *tolka_result_values(const tolka_result *result, size_t *count) {
  if (count) *count = result ? result->value_count : 0;
  return result ? result->values : NULL;
}

size_t tolka_result_count(const tolka_result *result) { return result ? result->items.count : 0; }

const tolka_result *tolka_result_item(const tolka_result *result, size_t index) {
  return index < tolka_result_count(result) ? result->items.nodes[index] : NULL;
}

const tolka_result *tolka_result_field(const tolka_result *result, const char *name) {
  for (size_t index = 0; result && name && index < result->fields.count; index++)
    if (!strcmp(result->fields.nodes[index]->name, name)) return result->fields.nodes[index];
  return NULL;
}

static void free_list(node_list list) {
  for (size_t index = 0; index < list.count; index++) tolka_result_free(list.nodes[index]);
  free(list.nodes);
}

void tolka_result_free(tolka_result *result) {
  if (!result) return;
  free_list(result->items);
  free_list(result->fields);
  free(result->name);
  free(result->text);
  free(result->values);
  free(result);
}
