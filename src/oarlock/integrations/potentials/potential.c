/* `oarlock_evaluate`: from a system to the lists that the model takes, and from the slopes of its
 * energy along the edges to forces and virials. `interface.py` has the function in between. */

#include "runtime.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A list of the nearest neighbours, for models that see only so many. See `Selection` there. */
typedef struct {
    enum { SLOTS, EDGES, ANGLES } kind;
    double cutoff, angle_cutoff;
    int64_t limit, angle_limit;
    int slot_kinds;
    const int64_t *slot_starts;   /* for each kind, and then their end */
    const char *hidden, *ignored; /* by pair of types; only the second count towards all limits */
} List;

/* POTENTIAL, Real and REAL; LIST_COUNT of LISTS; and NARROWING, which if it is not null lists the
 * only edges that the model takes. */
#include "model_lists.h"

typedef struct {
    int64_t centre, neighbour;
    double vector[3], length;
} Edge;

typedef struct {
    int64_t atom_count, edge_count;
    int64_t *types, *starts; /* the second gives each centre's first edge */
    Edge *edges;             /* by centre */
} Graph;

enum { TYPES, PAIRS, VECTORS, OWNED, FIRST_LIST };                   /* the model's inputs */
enum { ENERGIES, SLOPES };                                           /* its outputs */
enum { STARTS = FIRST_LIST + LIST_COUNT, ALL_EDGES, KEPT, BLOCKS };  /* more blocks */
_Static_assert((int)BLOCKS <= SPARE_BLOCKS, "the model has too many neighbour lists");

#define ALLOCATE(pointer, block, count)                                 \
    TRY(reserve(&context->spare[block], (count) * sizeof *(pointer))); \
    (pointer) = context->spare[block].data

const oarlock_potential *oarlock_get_potential(void) { return &POTENTIAL; }

static oarlock_status check(const oarlock_system *x) {
    int64_t most = INT64_C(1) << 48;
    if (x->owned < 0 || x->owned > x->atom_count || x->atom_count > most || x->edge_count < 0 ||
        x->edge_count > most)
        return fail(OARLOCK_BAD_ARGUMENT, "a count is out of range, or more atoms are owned than exist");
    if ((x->atom_count && !(x->positions && x->types)) || (x->edge_count && !x->edges) ||
        (x->shifts && !x->cell))
        return fail(OARLOCK_BAD_ARGUMENT, "the system lacks its positions, types, edges or cell");
    for (int64_t i = 0; i < x->atom_count; i++)
        if (x->types[i] < 0 || x->types[i] >= POTENTIAL.element_count)
            return fail(OARLOCK_BAD_INDEX, "atom %" PRId64 " has type %" PRId64 ", and the model has %d",
                        i, x->types[i], POTENTIAL.element_count);
    for (int64_t i = 0; i < 2 * x->edge_count; i++)
        if (x->edges[i] < 0 || x->edges[i] >= x->atom_count)
            return fail(OARLOCK_BAD_INDEX, "edge %" PRId64 " names atom %" PRId64 ", and there are %" PRId64,
                        i / 2, x->edges[i], x->atom_count);
    return OARLOCK_OK;
}

static inline Edge edge_of(const oarlock_system *x, int64_t i) {
    Edge edge = {.centre = x->edges[2 * i], .neighbour = x->edges[2 * i + 1]};
    double *v = edge.vector;
    for (int a = 0; a < 3; a++) {
        v[a] = x->positions[3 * edge.neighbour + a] - x->positions[3 * edge.centre + a];
        for (int b = 0; x->shifts && b < 3; b++) v[a] += x->shifts[3 * i + b] * x->cell[3 * b + a];
    }
    edge.length = sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
    return edge;
}

static int by_length(const void *first, const void *second) {
    const Edge *a = first, *b = second;
    if (a->length != b->length) return a->length < b->length ? -1 : 1;
    return (a->neighbour > b->neighbour) - (a->neighbour < b->neighbour);
}

/* PyTorch traces sizes of 0 and 1 differently from others, so such a system gains a pair of ghosts
 * that is near nothing else. */
static void pad(Graph *graph) {
    int64_t first = graph->atom_count;
    double length = POTENTIAL.cutoff / 2;
    for (int i = 0; i < 2; i++) {
        graph->types[first + i] = 0;
        graph->edges[graph->edge_count++] = (Edge){first + i, first + !i, {i ? -length : length}, length};
        graph->starts[++graph->atom_count] = graph->edge_count;
    }
}

static oarlock_status make_graph(oarlock_context *context, const oarlock_system *x, Graph *graph) {
    int64_t atoms = graph->atom_count = x->atom_count, *starts;
    ALLOCATE(graph->types, TYPES, atoms + 2);
    if (atoms) memcpy(graph->types, x->types, atoms * sizeof *x->types);

    /* A counting sort. A centre's count starts two places on, and ends as the next one's start. */
    ALLOCATE(starts, STARTS, atoms + 3);
    graph->starts = memset(starts, 0, (atoms + 3) * sizeof *starts);
    for (int64_t i = 0; i < x->edge_count; i++) {
        Edge edge = edge_of(x, i);
        if (!(edge.length > 0 && isfinite(edge.length)))
            return fail(OARLOCK_BAD_ARGUMENT, "atoms %" PRId64 " and %" PRId64 " are %s", edge.centre,
                        edge.neighbour, edge.length ? "not a finite distance apart" : "at the same place");
        starts[edge.centre + 2] += edge.length < POTENTIAL.cutoff;
    }
    for (int64_t i = 0; i < atoms; i++) starts[i + 2] += starts[i + 1];
    graph->edge_count = starts[atoms + 1];
    ALLOCATE(graph->edges, ALL_EDGES, graph->edge_count + 2);
    for (int64_t i = 0; i < x->edge_count; i++) {
        Edge edge = edge_of(x, i);
        if (edge.length < POTENTIAL.cutoff) graph->edges[starts[edge.centre + 1]++] = edge;
    }
    for (int64_t i = 0; (LIST_COUNT || NARROWING) && i < atoms; i++)
        qsort(graph->edges + starts[i], starts[i + 1] - starts[i], sizeof(Edge), by_length);
    if (atoms < 2 || graph->edge_count < 2) pad(graph);
    return OARLOCK_OK;
}

static int64_t width_of(const List *list) {
    return list->kind == SLOTS ? list->slot_starts[list->slot_kinds] : list->kind == ANGLES ? 3 : 1;
}

/* Counts a list's rows, and writes them unless `rows` is null. */
static int64_t select_rows(const List *list, const Graph *graph, int64_t *rows) {
    int64_t kept = 0, angles = 0, width = width_of(list);
    if (list->kind == SLOTS && !rows) return graph->atom_count;
    for (int64_t centre = 0; centre < graph->atom_count; centre++) {
        int64_t first = graph->starts[centre], first_arm = kept, arms = 0, place = 0;
        int64_t next_slot[list->slot_kinds + 1], *slots = rows + (list->kind == SLOTS) * centre * width;
        if (list->kind == SLOTS) {
            memcpy(next_slot, list->slot_starts, sizeof next_slot);
            for (int64_t i = 0; i < width; i++) slots[i] = -1;
        }
        for (int64_t i = first; i < graph->starts[centre + 1] && i - first < list->limit; i++) {
            const Edge *edge = &graph->edges[i];
            int64_t type = graph->types[edge->neighbour];
            int64_t pair = graph->types[centre] * POTENTIAL.element_count + type;
            if (edge->length >= list->cutoff || (list->hidden && list->hidden[pair])) continue;
            if (list->kind == SLOTS) {
                int64_t kind = list->slot_kinds > 1 ? type : 0;
                if (kind < list->slot_kinds && next_slot[kind] < list->slot_starts[kind + 1])
                    slots[next_slot[kind]++] = i;
                continue;
            }
            int is_arm = place++ < list->angle_limit && edge->length < list->angle_cutoff;
            if (list->ignored && list->ignored[pair]) continue;
            if (rows && list->kind == EDGES) rows[kept] = i;
            kept++, arms += is_arm;
        }
        for (int64_t i = 0; rows && list->kind == ANGLES && i < arms * arms; i++) {
            int64_t *row = rows + 3 * (angles + i);
            row[0] = centre, row[1] = first_arm + i / arms, row[2] = first_arm + i % arms;
        }
        angles += arms * arms;
    }
    return list->kind == SLOTS ? graph->atom_count : list->kind == ANGLES ? angles : kept;
}

static oarlock_status make_list(oarlock_context *context, const List *list, const Graph *graph,
                                int block, oarlock_tensor *made) {
    int64_t count = select_rows(list, graph, NULL), *rows;
    ALLOCATE(rows, block, count * width_of(list));
    select_rows(list, graph, rows);
    *made = (oarlock_tensor){rows, OARLOCK_INT64, list->kind == EDGES ? 1 : 2, {count, width_of(list)}};
    return OARLOCK_OK;
}

static oarlock_status make_inputs(oarlock_context *context, Graph *graph, int64_t owned,
                                  oarlock_tensor *inputs) {
    for (int i = 0; i < LIST_COUNT; i++)
        TRY(make_list(context, &LISTS[i], graph, FIRST_LIST + i, &inputs[FIRST_LIST + i]));
    if (NARROWING) {
        oarlock_tensor kept;
        TRY(make_list(context, NARROWING, graph, KEPT, &kept));
        graph->edge_count = kept.shape[0];
        for (int64_t i = 0; i < graph->edge_count; i++)
            graph->edges[i] = graph->edges[((const int64_t *)kept.data)[i]];
    }
    int64_t atoms = graph->atom_count, edges = graph->edge_count, *pairs;
    Real *vectors, *is_owned;
    ALLOCATE(pairs, PAIRS, 2 * edges);
    ALLOCATE(vectors, VECTORS, 3 * edges);
    ALLOCATE(is_owned, OWNED, atoms);
    for (int64_t i = 0; i < edges; i++) {
        pairs[2 * i] = graph->edges[i].centre, pairs[2 * i + 1] = graph->edges[i].neighbour;
        for (int a = 0; a < 3; a++) vectors[3 * i + a] = graph->edges[i].vector[a];
    }
    for (int64_t i = 0; i < atoms; i++) is_owned[i] = i < owned;
    inputs[TYPES] = (oarlock_tensor){graph->types, OARLOCK_INT64, 1, {atoms}};
    inputs[PAIRS] = (oarlock_tensor){pairs, OARLOCK_INT64, 2, {edges, 2}};
    inputs[VECTORS] = (oarlock_tensor){vectors, REAL, 2, {edges, 3}};
    inputs[OWNED] = (oarlock_tensor){is_owned, REAL, 1, {atoms}};
    return OARLOCK_OK;
}

static void add_up(const oarlock_system *x, const Graph *graph, const double *energies,
                   const Real *slopes, oarlock_results *results) {
    double energy = 0, virial[9] = {0}, *forces = results->forces, *virials = results->virials;
    for (int64_t i = 0; i < x->owned; i++) energy += energies[i];
    for (int64_t i = 0; results->energies && i < x->atom_count; i++)
        results->energies[i] = i < x->owned ? energies[i] : 0;
    if (forces) memset(forces, 0, 3 * x->atom_count * sizeof *forces);
    if (virials) memset(virials, 0, 9 * x->atom_count * sizeof *virials);
    for (int64_t i = 0; i < graph->edge_count && graph->edges[i].centre < x->atom_count; i++) {
        const Edge *edge = &graph->edges[i];
        for (int a = 0; a < 3; a++) {
            double slope = slopes[3 * i + a];
            if (forces) forces[3 * edge->centre + a] += slope, forces[3 * edge->neighbour + a] -= slope;
            for (int b = 0; b < 3; b++) {
                virial[3 * a + b] -= slope * edge->vector[b];
                if (virials) virials[9 * edge->neighbour + 3 * a + b] -= slope * edge->vector[b];
            }
        }
    }
    results->energy = energy;
    memcpy(results->virial, virial, sizeof virial);
}

static oarlock_status evaluate(oarlock_context *context, const oarlock_system *system,
                               oarlock_results *results) {
    Graph graph;
    oarlock_tensor inputs[FIRST_LIST + LIST_COUNT], outputs[2];
    TRY(check(system));
    TRY(make_graph(context, system, &graph));
    TRY(make_inputs(context, &graph, system->owned, inputs));
    TRY(call(context, inputs, outputs));
    add_up(system, &graph, outputs[ENERGIES].data, outputs[SLOPES].data, results);
    return OARLOCK_OK;
}

oarlock_status oarlock_evaluate(oarlock_context *context, const oarlock_system *system,
                                oarlock_results *results) {
    if (!system || !results) return fail(OARLOCK_BAD_ARGUMENT, "the system or the results are null");
    TRY(enter(context));
    return leave(context, evaluate(context, system, results));
}
