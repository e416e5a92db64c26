#include "property/RandomGraph.h"

#include "property/Draw.h"
#include "support/Error.h"

#include <algorithm>
#include <map>
#include <optional>

namespace tpo::property {
namespace {

constexpr int64_t fusedGrain = 8;
/// More than any batch that is run has tokens.
constexpr int64_t positionCount = 256;

struct Value {
  std::string name;
  int64_t width = 0;
  /// Written in the type. Without it, the compiler chooses the layout.
  bool isReplicated = false;

  [[nodiscard]] std::string type() const {
    return concat("tensor<?x", width, "x!element", isReplicated ? ", #tpo.replicated>" : ">");
  }
  bool operator==(const Value &) const = default;
};

std::vector<int64_t> divisorsOf(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= number; ++divisor)
    if (number % divisor == 0)
      divisors.push_back(divisor);
  return divisors;
}

/// Writes a function op by op, and draws the attributes that do not affect its shape.
class GraphWriter {
public:
  Value input(int64_t width, bool isReplicated = false) {
    const Value value{freshName(), width, isReplicated};
    arguments += concat(value.name, ": ", value.type(), ", ");
    return value;
  }

  Value linear(const Value &x, int64_t width, bool isReplicated = false, bool isFrozen = false) {
    const std::string type = concat("tensor<", width, "x", x.width, "x!element>");
    Value result{"", width, isReplicated};
    result.name = emit(width, "linear ", x.name, ", ", parameter(type, isFrozen), " : ", x.type(),
                       ", ", type, " -> ", result.type())
                      .name;
    return result;
  }

  /// A linear with a low-rank adapter beside it.
  Value adapted(const Value &x, int64_t width, int64_t rank) {
    const Value base = linear(x, width, /*isReplicated=*/false, /*isFrozen=*/!drawOneIn(4));
    return add(base, linear(linear(x, rank), width));
  }

  Value embedding(int64_t vocabulary, int64_t width) {
    const std::string ids = idsInput();
    const std::string type = concat("tensor<", vocabulary, "x", width, "x!element>");
    return emit(width, "embedding ", parameter(type), ", ", ids, " : ", type, " -> ",
                Value{"", width}.type());
  }

  Value positions(int64_t width) {
    const std::string type = concat("tensor<", positionCount, "x", width, "x!element>");
    return emit(width, "positions ", parameter(type), ", %sequences : ", type, " -> ",
                Value{"", width}.type());
  }

  /// Adds a result to the graph.
  void loss(const Value &logits) {
    const std::string labels = idsInput();
    const Value losses = emit(0, "cross_entropy ", logits.name, ", ", labels, " : ", logits.type());
    totals = emit(0, "loss_sum ", losses.name, ", ", labels).name;
  }

  Value bias(const Value &x) {
    const std::string type = concat("tensor<", x.width, "x!element>");
    return emit(x.width, "bias ", x.name, ", ", parameter(type), " : ", x.type(), ", ", type);
  }

  Value add(const Value &x, const Value &y) {
    return emit(x.width, "add ", x.name, ", ", y.name, " : ", x.type());
  }

  Value norm(const Value &x, int64_t run) {
    const std::string type = concat("tensor<", run, "x!element>");
    return emit(x.width, "rms_norm ", x.name, ", ", parameter(type),
                " epsilon = 1.0e-2 : ", x.type(), ", ", type);
  }

  Value layerNorm(const Value &x) {
    const std::string type = concat("tensor<", x.width, "x!element>");
    const std::string weight = parameter(type);
    return emit(x.width, "layer_norm ", x.name, ", ", weight,
                drawOneIn(2) ? ", " + parameter(type) : "", " epsilon = 1.0e-2 : ", x.type(), ", ",
                type);
  }

  Value activate(const Value &x, const std::optional<Value> &multiplier) {
    const auto function = drawFrom<std::string>({"silu", "gelu", "gelu_tanh", "relu", "sigmoid"});
    return emit(x.width, "activate ", function, " ", x.name,
                multiplier ? ", " + multiplier->name : "", " : ", x.type());
  }

  Value scale(const Value &x) {
    return emit(x.width, "scale ", x.name, " by -0.75 : (", x.type(), ") -> ", x.type());
  }

  /// With one or two results, and at times a row vector. Its ops are smooth, and none grows fast.
  std::vector<Value> map(const std::vector<Value> &activations) {
    const Value like{"", activations.front().width};
    std::string operands;
    std::string types;
    std::string ops = "    %c = arith.constant 0.5 : f32\n";
    std::vector<std::string> scalars{"%c"};
    const auto take = [&](const std::string &name, const std::string &type) {
      const char *comma = operands.empty() ? "" : ", ";
      operands += concat(comma, scalars.emplace_back(freshName()), " = ", name);
      types += comma + type;
    };
    for (const Value &activation : activations)
      take(activation.name, activation.type());
    if (const std::string type = concat("tensor<", like.width, "x!element>"); drawOneIn(2))
      take(parameter(type), type);

    const auto compute = [&](const auto &...op) {
      const std::string text = concat(op...);
      ops += concat("    ", scalars.emplace_back(freshName()), " = ", text, " : f32\n");
    };
    // One chain takes in every operand, so that each has a gradient.
    for (const std::string &operand : std::vector(scalars.begin(), scalars.end() - 1)) {
      if (drawOneIn(2))
        compute(drawFrom<std::string>({"math.tanh ", "math.erf ", "arith.negf "}), scalars.back());
      compute(drawFrom<std::string>({"arith.mulf ", "arith.addf "}), scalars.back(), ", ", operand);
    }
    const bool hasTwo = drawOneIn(3);
    const std::string yielded = scalars.back() + (hasTwo ? ", " + scalars.end()[-2] : "");
    std::vector<Value> results{{freshName(), like.width}};
    if (hasTwo)
      results.push_back({freshName(), like.width});
    body +=
        concat("  ", results[0].name, hasTwo ? ", " + results[1].name : "", " = tpo.map (",
               operands, ") : (", types, ") -> (", like.type(), hasTwo ? ", " + like.type() : "",
               ") {\n", ops, "    tpo.yield ", yielded, "\n  }\n");
    return results;
  }

  Value rotary(const Value &x, int64_t headDim) {
    return emit(x.width, "rotary ", x.name, ", %sequences head_dim = ", headDim,
                " base = 1.0e4 : ", x.type());
  }

  Value attention(const Value &query, const Value &key, const Value &value, int64_t headDim) {
    return emit(query.width, "attention ", query.name, ", ", key.name, ", ", value.name,
                ", %sequences head_dim = ", headDim, drawOneIn(4) ? " window = 3" : "", " : ",
                query.type(), ", ", key.type());
  }

  [[nodiscard]] std::string finish(const std::vector<Value> &results, const char *element) const {
    std::string names = totals;
    std::string types = totals.empty() ? "" : "!tpo.totals";
    for (const Value &result : results) {
      names += (names.empty() ? "" : ", ") + result.name;
      types += (types.empty() ? "" : ", ") + result.type();
    }
    return concat("!element = ", element, "\nfunc.func @main(", arguments,
                  "%sequences: !tpo.sequences) -> (", types, ") {\n", body, "  return ", names,
                  " : ", types, "\n}\n");
  }

private:
  std::string freshName() { return concat("%v", valueCount++); }

  std::string idsInput() {
    std::string name = freshName();
    arguments += concat(name, ": !tpo.ids, ");
    return name;
  }

  /// Now and then an earlier parameter, as with tied weights, or a frozen one.
  std::string parameter(const std::string &type, bool isFrozen = false) {
    std::string &name = parameterByType[type];
    if (name.empty() || !drawOneIn(8))
      name = emit(0, "parameter \"weight", valueCount,
                  isFrozen || drawOneIn(5) ? "\" frozen : " : "\" : ", type)
                 .name;
    return name;
  }

  Value emit(int64_t width, const auto &...op) {
    const std::string text = concat(op...);
    const Value result{freshName(), width};
    body += concat("  ", result.name, " = tpo.", text, "\n");
    return result;
  }

  std::string arguments;
  std::string body;
  /// The name of the loss, if there is one.
  std::string totals;
  std::map<std::string, std::string> parameterByType;
  int valueCount = 0;
};

struct Heads {
  int64_t dim = 0;
  int64_t queries = 0;
  int64_t keys = 0;
};

/// Key heads are a divisor or a multiple of `tp`.
Heads drawHeads(int tp, Shapes shapes) {
  const int64_t keys = drawOneIn(4) ? 2 * tp : drawFrom(divisorsOf(tp));
  if (shapes == Shapes::Real)
    return {drawFrom<int64_t>({128, 64}), std::max<int64_t>(keys, tp) * draw(2, 8), keys};
  const int64_t dim = shapes == Shapes::Fusable ? fusedGrain : 2 * draw(1, 3);
  return {dim, std::max<int64_t>(keys, tp) * draw(1, 2), keys};
}

int64_t drawWidth(int tp, Shapes shapes) {
  if (shapes == Shapes::Real)
    return drawFrom<int64_t>({8192, 4096, 5120, 14336, 28672, 1024});
  return shapes == Shapes::Fusable ? fusedGrain * tp * draw(1, 2) : draw(8, 40);
}

int64_t drawRank(int tp, Shapes shapes) {
  return shapes == Shapes::Real ? drawFrom<int64_t>({16, 8, 64, 512}) : drawWidth(tp, shapes);
}

/// Makes the graph of a random DAG, one op at a time.
class DagWriter {
public:
  DagWriter(int tp, Shapes shapes) : tp(tp), shapes(shapes), vocabulary(drawWidth(tp, shapes)) {}

  std::string write() {
    const int64_t inputs = draw(1, 2);
    for (int64_t count = 0; count < inputs; ++count)
      values.push_back(drawInput());
    for (int64_t count = draw(1, 12); count > 0; --count)
      values.push_back(drawOp());
    std::vector<Value> results{values.back()};
    for (int64_t count = draw(0, 2); count > 0; --count)
      if (const Value value = values[draw(inputs, std::ssize(values) - 1)];
          std::ranges::find(results, value) == results.end())
        results.push_back(value);
    if (drawOneIn(4))
      results.push_back(graph.linear(drawValue(), drawWidth(tp, shapes), /*isReplicated=*/true));
    if (drawOneIn(4)) {
      const Value logits = graph.linear(drawValue(), vocabulary);
      graph.loss(logits);
      if (drawOneIn(2))
        results.push_back(logits);
    }
    return graph.finish(results, shapes == Shapes::Awkward ? "f32" : "f16");
  }

private:
  enum Op { Linear, Bias, Add, Norm, Activate, Scale, Map, Rotary, Attention };

  Value drawInput() {
    if (drawOneIn(5)) {
      const Value words = graph.embedding(vocabulary, drawWidth(tp, shapes));
      return drawOneIn(2) ? graph.add(words, graph.positions(words.width)) : words;
    }
    if (!drawOneIn(4))
      return graph.input(drawWidth(tp, shapes));
    const Value replicated = graph.input(drawWidth(tp, shapes), /*isReplicated=*/true);
    return graph.linear(replicated, drawWidth(tp, shapes));
  }

  Value project(const Value &x, int64_t width) {
    return drawOneIn(4) ? graph.adapted(x, width, drawRank(tp, shapes)) : graph.linear(x, width);
  }

  /// Favours the latest value, so that most ops reach a result.
  Value drawValue() { return drawOneIn(3) ? drawFrom(values) : values.back(); }

  /// An earlier value of this width, or a new one.
  Value drawValue(int64_t width) {
    std::vector<Value> fitting;
    std::ranges::copy_if(values, std::back_inserter(fitting),
                         [&](const Value &value) { return value.width == width; });
    if (!fitting.empty() && !drawOneIn(3))
      return drawFrom(fitting);
    return values.emplace_back(graph.linear(drawValue(), width));
  }

  Value drawOp() {
    const Value x = drawValue();
    switch (drawFrom<Op>(
        {Linear, Linear, Linear, Bias, Add, Norm, Activate, Scale, Map, Rotary, Attention})) {
    case Linear:
      return project(x, drawOneIn(2) ? drawFrom(values).width : drawWidth(tp, shapes));
    case Bias:
      return graph.bias(x);
    case Add:
      return graph.add(x, drawValue(x.width));
    case Norm:
      if (drawOneIn(3))
        return graph.layerNorm(x);
      return graph.norm(x, drawOneIn(3) ? drawFrom(divisorsOf(x.width)) : x.width);
    case Activate:
      return graph.activate(x, drawOneIn(2) ? std::optional(drawValue(x.width)) : std::nullopt);
    case Scale:
      return graph.scale(x);
    case Map: {
      const std::vector<Value> results =
          graph.map(drawOneIn(2) ? std::vector{x, drawValue(x.width)} : std::vector{x});
      values.insert(values.end(), results.begin() + 1, results.end());
      return results.front();
    }
    case Rotary:
      return x.width % 2 == 0 ? graph.rotary(x, 2 * drawFrom(divisorsOf(x.width / 2)))
                              : graph.bias(x);
    case Attention:
      break;
    }
    return drawAttention();
  }

  /// Split heads can be rejoined only by a linear, so they stay out of the pool of values.
  Value drawAttention() {
    const Heads heads = drawHeads(tp, shapes);
    const auto projectHeads = [&](int64_t count) {
      return drawHeadOps(project(drawValue(), count * heads.dim), heads.dim);
    };
    const Value query = projectHeads(heads.queries);
    const Value key =
        heads.keys == heads.queries && drawOneIn(3) ? query : projectHeads(heads.keys);
    const Value value = drawOneIn(4) ? key : projectHeads(heads.keys);
    Value attended = drawHeadOps(graph.attention(query, key, value, heads.dim), heads.dim);
    if (drawOneIn(4))
      attended = graph.attention(attended, key, value, heads.dim);
    if (drawOneIn(4))
      attended = drawOneIn(2) ? graph.add(attended, query) : graph.activate(query, attended);
    return project(attended, drawOneIn(2) ? drawFrom(values).width : drawWidth(tp, shapes));
  }

  Value drawHeadOps(Value x, int64_t headDim) {
    while (drawOneIn(2))
      switch (drawFrom<Op>({Bias, Norm, Activate, Map, Rotary})) {
      case Bias:
        x = graph.bias(x);
        break;
      case Norm:
        x = graph.norm(x, drawFrom(divisorsOf(headDim)));
        break;
      case Activate:
        x = graph.activate(x, std::nullopt);
        break;
      case Map:
        x = graph.map({x}).front();
        break;
      default:
        x = graph.rotary(x, headDim);
      }
    return x;
  }

  int tp;
  Shapes shapes;
  int64_t vocabulary;
  GraphWriter graph;
  std::vector<Value> values;
};

} // namespace

std::string drawDecoder(int tp, Shapes shapes, bool hasSideBranches) {
  const Heads heads = drawHeads(tp, shapes);
  const int64_t hidden = drawWidth(tp, shapes);
  const int64_t inner = drawWidth(tp, shapes);
  const bool hasBiases = drawOneIn(2);
  const bool hasHeadNorms = drawOneIn(2);
  const bool isGated = !drawOneIn(4);

  GraphWriter graph;
  const auto project = [&](const Value &x, int64_t width) {
    const Value product = hasSideBranches && drawOneIn(2)
                              ? graph.adapted(x, width, drawRank(tp, shapes))
                              : graph.linear(x, width);
    return hasBiases ? graph.bias(product) : product;
  };
  const auto projectHeads = [&](const Value &x, int64_t count) {
    const Value product = project(x, count * heads.dim);
    return graph.rotary(hasHeadNorms ? graph.norm(product, heads.dim) : product, heads.dim);
  };
  Value stream = graph.input(hidden);
  for (int64_t layers = draw(1, 2); layers > 0; --layers) {
    Value normed = graph.norm(stream, hidden);
    const Value query = projectHeads(normed, heads.queries);
    const Value key = projectHeads(normed, heads.keys);
    const Value attended = graph.attention(query, key, project(normed, key.width), heads.dim);
    stream = graph.add(stream, project(attended, hidden));
    normed = graph.norm(stream, hidden);
    const Value gate = project(normed, inner);
    const Value active =
        graph.activate(gate, isGated ? std::optional(project(normed, inner)) : std::nullopt);
    stream = graph.add(stream, project(active, hidden));
  }
  return graph.finish({stream}, shapes == Shapes::Awkward ? "f32" : "bf16");
}

std::string drawDag(int tp, Shapes shapes) { return DagWriter(tp, shapes).write(); }

std::string withElement(const std::string &graph, const std::string &element) {
  return "!element = " + element + graph.substr(graph.find('\n'));
}

} // namespace tpo::property
