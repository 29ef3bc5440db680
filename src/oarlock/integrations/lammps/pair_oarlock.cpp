// pair_style oarlock [threads N]
// pair_coeff * * FOLDER ELEMENT...
//
// A rank gives the model its own atoms, and the ghosts that their energies depend on. All images of
// an atom are one node of that graph, so no atom is computed twice on a rank, however small the
// cell. Forces on ghosts go home by LAMMPS's own reverse communication.

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "oarlock.h"
#include "pair.h"
#include "update.h"

namespace {

using namespace LAMMPS_NS;
using std::string;

// An exported folder's library, and one context of it.
class Potential {
  public:
    Potential(const string &folder, int threads)
        : library(dlopen((folder + "/libmodel.so").c_str(), RTLD_NOW | RTLD_LOCAL), dlclose) {
        if (!library)
            throw std::runtime_error(string(dlerror()) + "; give a folder that `oarlock export` "
                                                         "has written for this architecture");
#define FUNCTION(name) reinterpret_cast<decltype(&name)>(find(#name))
        if (FUNCTION(oarlock_format)() > OARLOCK_FORMAT)
            throw std::runtime_error(folder + " has a newer format than this plugin reads; build "
                                              "the plugin again with `oarlock lammps`");
        facts = FUNCTION(oarlock_get_potential)();
        evaluate_in = FUNCTION(oarlock_evaluate);
        last_error = FUNCTION(oarlock_error);
        oarlock_context *made;
        check(FUNCTION(oarlock_create)(folder.c_str(), &made));
        context = {made, FUNCTION(oarlock_destroy)};
        check(FUNCTION(oarlock_set_threads)(made, threads));
    }

    void evaluate(const oarlock_system &system, oarlock_results &results) {
        check(evaluate_in(context.get(), &system, &results));
    }

    const oarlock_potential *facts;

  private:
    void *find(const char *name) {
        if (void *found = dlsym(library.get(), name)) return found;
        throw std::runtime_error("the folder holds no potential; make one with `oarlock export`");
    }

    void check(oarlock_status status) {
        if (status) throw std::runtime_error(last_error());
    }

    std::unique_ptr<void, int (*)(void *)> library;
    std::unique_ptr<oarlock_context, void (*)(oarlock_context *)> context{nullptr, nullptr};
    decltype(&oarlock_evaluate) evaluate_in;
    decltype(&oarlock_error) last_error;
};

string rounded_up(double length) {
    char text[32];
    std::snprintf(text, sizeof text, "%.10g", std::ceil(length * 100 - 1e-7) / 100);
    return text;
}

class PairOarlock : public Pair {
  public:
    explicit PairOarlock(LAMMPS *lammps) : Pair(lammps) {
        manybody_flag = one_coeff = ghostneigh = no_virial_fdotr_compute = 1;
        single_enable = restartinfo = 0;
        centroidstressflag = CENTROID_NOTAVAIL;
    }

    ~PairOarlock() override {
        if (!allocated) return;
        memory->destroy(setflag);
        memory->destroy(cutsq);
        memory->destroy(cutghost);
    }

    void settings(int count, char **words) override {
        if (count && (count != 2 || std::strcmp(words[0], "threads")))
            refuse("write `pair_style oarlock`, or `pair_style oarlock threads N`");
        threads = count ? utils::inumeric(FLERR, words[1], false, lmp) : comm->nthreads;
    }

    void coeff(int count, char **words) override {
        const int kinds = atom->ntypes;
        if (count != 3 + kinds || std::strcmp(words[0], "*") || std::strcmp(words[1], "*"))
            refuse("write `pair_coeff * * FOLDER`, and then an element for each of the " +
                   std::to_string(kinds) + " atom types");
        potential.reset();  // first, or the loader would hand back what an earlier export left
        on_this_rank([&] { potential.reset(new Potential(words[2], threads)); });
        model_types.assign(1, -1);
        for (int i = 0; i < kinds; i++) model_types.push_back(model_type(words[3 + i]));
        if (!allocated) {
            memory->create(setflag, kinds + 1, kinds + 1, "oarlock:setflag");
            memory->create(cutsq, kinds + 1, kinds + 1, "oarlock:cutsq");
            memory->create(cutghost, kinds + 1, kinds + 1, "oarlock:cutghost");
            allocated = 1;
        }
        for (int i = 1; i <= kinds; i++)
            for (int j = 1; j <= kinds; j++) {
                setflag[i][j] = model_types[i] >= 0 && model_types[j] >= 0;
                cutghost[i][j] = potential->facts->cutoff;
            }
    }

    void init_style() override {
        if (!potential) refuse("there is no model; write `pair_coeff * * FOLDER ELEMENT...`");
        const oarlock_potential &facts = *potential->facts;
        const string units = std::strcmp(facts.energy_unit, "eV") ? "real" : "metal";
        if (units != update->unit_style)
            refuse("the model is in " + string(facts.energy_unit) + " and angstrom, and the units are " +
                   update->unit_style + "; write `units " + units + "`");
        if (!force->newton_pair) refuse("ghosts get forces; write `newton on`");
        if (!atom->tag_enable) refuse("images are known by their IDs; write `atom_modify id yes`");
        for (int i = 1; i <= 3 && atom->molecular && atom->nbonds; i++)
            if (!force->special_lj[i] && !force->special_coul[i])
                refuse("bonded atoms would be left out of the model's neighbours; write "
                       "`special_bonds lj/coul 1 1 1`");

        // On one rank, every ghost is an image of one of its own atoms.
        lists_ghosts = comm->nprocs > 1 && facts.layers > 1;
        const double needed = facts.layers * facts.cutoff + neighbor->skin;
        if (lists_ghosts && (comm->mode != Comm::SINGLE || comm->cutghostuser < needed - 1e-9))
            refuse("the model reaches " + rounded_up(facts.layers * facts.cutoff) +
                   " angstrom, and ghost atoms must cover that and the skin; write `comm_modify " +
                   (comm->mode == Comm::SINGLE ? "" : "mode single ") + "cutoff " +
                   rounded_up(needed) + "`");
        neighbor->add_request(this, NeighConst::REQ_FULL | (lists_ghosts ? NeighConst::REQ_GHOST : 0));
    }

    double init_one(int i, int j) override {
        if (!setflag[i][j])
            refuse("an atom type has the element NULL, which needs `pair_style hybrid`");
        return potential->facts->cutoff;
    }

    void compute(int eflag, int vflag) override {
        ev_init(eflag, vflag);
        make_graph();
        const int64_t count = nodes.size(), owned = list->inum;
        energies.resize(count);
        forces.resize(3 * count);
        virials.resize(vflag_atom ? 9 * count : 0);
        static const double identity[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1};
        const oarlock_system system{count,        owned,    int64_t(edges.size() / 2), positions.data(),
                                    types.data(), identity, edges.data(),              shifts.data()};
        oarlock_results results{0, {}, energies.data(), forces.data(), vflag_atom ? virials.data() : nullptr};
        on_this_rank([&] { potential->evaluate(system, results); });

        if (eflag_global) eng_vdwl += results.energy;
        if (vflag_global) add_symmetric(virial, results.virial);
        for (int64_t node = 0; node < count; node++) {
            const int i = nodes[node];
            for (int a = 0; a < 3; a++) atom->f[i][a] += forces[3 * node + a];
            if (eflag_atom) eatom[i] += energies[node];
            if (vflag_atom) add_symmetric(vatom[i], &virials[9 * node]);
        }
    }

  private:
    [[noreturn]] void refuse(const string &why) {
        const string message = "pair_style oarlock: " + why;
        error->all(FLERR, message);
    }

    // For what may fail here and not on the other ranks.
    template <typename Work> void on_this_rank(Work work) {
        try {
            work();
        } catch (const std::runtime_error &failure) {
            const string message = string("pair_style oarlock: ") + failure.what();
            error->one(FLERR, message);
        }
    }

    int model_type(const string &element) {
        if (element == "NULL") return -1;
        string known;
        for (int i = 0; i < potential->facts->element_count; i++) {
            if (element == potential->facts->elements[i]) return i;
            known += string(" ") + potential->facts->elements[i];
        }
        potential.reset();
        refuse("the model does not know the element " + element + "; write one of" + known);
    }

    static void add_symmetric(double *total, const double *matrix) {
        static const int rows[6] = {0, 1, 2, 0, 0, 1}, columns[6] = {0, 1, 2, 1, 2, 2};
        for (int i = 0; i < 6; i++)
            total[i] += (matrix[3 * rows[i] + columns[i]] + matrix[3 * columns[i] + rows[i]]) / 2;
    }

    // The first image of an atom to be asked for stands for them all.
    int node_of(int i) {
        if (node_by_index[i] >= 0) return node_by_index[i];
        const auto entry = node_by_tag.emplace(atom->tag[i], int(nodes.size()));
        if (entry.second) {
            nodes.push_back(i);
            types.push_back(model_types[atom->type[i]]);
            positions.insert(positions.end(), atom->x[i], atom->x[i] + 3);
        }
        return node_by_index[i] = entry.first->second;
    }

    // Breadth first from the owned atoms. So an image that is found in round k is within k cutoffs
    // of one, and if another round follows, LAMMPS has all of its neighbours.
    void make_graph() {
        nodes.clear(), types.clear(), positions.clear(), edges.clear(), shifts.clear();
        node_by_tag.clear();
        node_by_index.assign(atom->nlocal + atom->nghost, -1);
        for (int i = 0; i < list->inum; i++) node_of(list->ilist[i]);
        size_t centre = 0;
        for (int round = 0; round < (lists_ghosts ? potential->facts->layers : 1); round++)
            for (const size_t end = nodes.size(); centre < end; centre++) add_edges(centre);
    }

    void add_edges(int64_t centre) {
        const int i = nodes[centre];
        double *const *x = atom->x;
        const double limit = potential->facts->cutoff * potential->facts->cutoff;
        for (int k = 0; k < list->numneigh[i]; k++) {
            const int j = list->firstneigh[i][k] & NEIGHMASK;
            double square = 0;
            for (int a = 0; a < 3; a++) square += (x[j][a] - x[i][a]) * (x[j][a] - x[i][a]);
            if (square >= limit || model_types[atom->type[j]] < 0) continue;
            const int64_t other = node_of(j);
            edges.insert(edges.end(), {centre, other});
            for (int a = 0; a < 3; a++) shifts.push_back(x[j][a] - positions[3 * other + a]);
        }
    }

    std::unique_ptr<Potential> potential;
    int threads = 1;
    bool lists_ghosts = false;
    std::vector<int> model_types;  // by LAMMPS's type, or -1

    std::vector<int> nodes, node_by_index;  // the first has LAMMPS's index of each
    std::unordered_map<tagint, int> node_by_tag;
    std::vector<int64_t> types, edges;
    std::vector<double> positions, shifts, energies, forces, virials;
};

void *make_pair(void *lammps) { return new PairOarlock(static_cast<LAMMPS *>(lammps)); }

// What LAMMPS's manual says that a plugin registers. Its builds install no header for it.
struct Registration {
    const char *version, *style, *name, *info, *author;
    void *(*make)(void *);
    void *handle;
};

}  // namespace

extern "C" void lammpsplugin_init(void *lammps, void *handle, void *add) {
    // Another release lays its classes out differently.
    const char *running = static_cast<LAMMPS *>(lammps)->version;
    if (std::strcmp(running, BUILT_FOR)) {
        std::fprintf(stderr, "pair_style oarlock was built for LAMMPS %s, and is not loaded; build it "
                             "for this one with `oarlock lammps`\n", BUILT_FOR);
        return;
    }
    Registration style{BUILT_FOR, "pair", "oarlock", "Potentials that Oarlock has exported", "Oarlock",
                       make_pair, handle};
    reinterpret_cast<void (*)(Registration *, void *)>(add)(&style, lammps);
}
