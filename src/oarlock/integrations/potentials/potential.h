
/* An interatomic potential has these too. */

#ifndef OARLOCK_POTENTIAL_H
#define OARLOCK_POTENTIAL_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    double cutoff; /* in angstrom, as are all lengths */
    int layers;    /* an atom's energy depends on those up to this many edges away */
    int element_count;
    const char *const *elements; /* a type is a position among them */
    const char *energy_unit;     /* "eV" or "kcal/mol" */
} oarlock_potential;

/* An edge goes from a centre to an image of a neighbour, along
 *
 *     positions[neighbour] - positions[centre] + shifts[edge] @ cell.
 *
 * Every pair within the cutoff must be listed, in both directions and in any order. Longer edges
 * are ignored, so a list with a skin can be kept for many steps.
 *
 * The energy is that of the first `owned` atoms, and the others are a domain's ghosts. A ghost
 * needs its own edges only if it is fewer than `layers` edges from an owned atom. */
typedef struct {
    int64_t atom_count, owned, edge_count;
    const double *positions; /* [atoms][3] */
    const int64_t *types;    /* [atoms] */
    const double *cell;      /* [3][3], a vector a row; null if `shifts` is */
    const int64_t *edges;    /* [edges][2]: the centre and the neighbour */
    const double *shifts;    /* [edges][3], or null if nothing is periodic */
} oarlock_system;

/* The caller supplies the arrays, and any may be null. */
typedef struct {
    double energy;
    double virial[9]; /* minus the stress times the volume */
    double *energies; /* [atoms], which are 0 for ghosts */
    double *forces;   /* [atoms][3] */
    double *virials;  /* [atoms][3][3]; an edge's share goes to its neighbour */
} oarlock_results;

const oarlock_potential *oarlock_get_potential(void);

oarlock_status oarlock_evaluate(oarlock_context *context, const oarlock_system *system,
                                oarlock_results *results);

#ifdef __cplusplus
}
#endif

#endif
