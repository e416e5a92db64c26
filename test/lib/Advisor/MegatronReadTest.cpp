#include "tpo/Advisor/Megatron.h"

#include <gmock/gmock.h>

namespace tpo::advisor {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

ModelSpec modelOf(const std::string &text) {
  return readMegatronArgs(text).model.value_or(ModelSpec());
}

std::vector<std::string> notModelledIn(const std::string &text, const ModelSpec *model = nullptr) {
  std::vector<std::string> settings;
  for (const Unmodelled &each : readMegatronArgs(text, model).unmodelled)
    settings.push_back(each.setting);
  return settings;
}

std::string refusal(const std::string &text) {
  try {
    readMegatronArgs(text);
  } catch (const std::runtime_error &error) {
    return error.what();
  }
  return "accepted";
}

TEST(MegatronText, EveryFormGivesOneRecipe) {
  const Recipe expected =
      readMegatronArgs("--tensor-model-parallel-size 4 --sequence-parallel --fp16").recipe;
  ASSERT_EQ(expected.tp, 4);
  for (const char *text : {
           "--tensor-model-parallel-size=4 \\ \r\n--sequence-parallel \\\r\n--fp16 # --bf16",
           "--tensor-model-parallel-size\n4\n--sequence-parallel\n--fp16\n",
           "Here's what I run: --tensor-model-parallel-size 4 --sequence-parallel --fp16",
           R"(["--tensor-model-parallel-size", "4", "--sequence-parallel", "--fp16"])",
           "args:\n - --tensor-model-parallel-size\n - '4'\n - --sequence-parallel\n - --fp16",
           "# caf\xE9\ntensor_model_parallel_size: 4\nsequence_parallel: true\nfp16: true",
           "MODEL_ARGS:\n  --tensor-model-parallel-size: 4\n  --sequence-parallel: true\n"
           "  --fp16: true\n  --bf16: false",
           "TP=${TP:-\"4\"}\nA=(\n \"--tensor-model-parallel-size $TP\" # 8 is slower\n)\n"
           "A+=(--sequence-parallel)\nUNUSED=(--bf16)\ntorchrun train.py \"${A[@]}\" --fp16",
           "A=\"\\\n  --tensor-model-parallel-size 4 \\\n  --sequence-parallel\"\nA=\"$A --fp16\"",
           "--tensor-model-parallel-size 8 --sequence-parallel --fp16 --tensor-model-parallel-size "
           "4",
           "P=half\nif [[ \"$P\" == full ]]; then\n A=--bf16\nelif [ $P = half ]; then\n A=--fp16\n"
           "else\n A=--bf16\nfi\npython t.py $A --tensor-model-parallel-size 4 --sequence-parallel",
       })
    EXPECT_EQ(readMegatronArgs(text).recipe, expected) << text;
}

TEST(MegatronText, RefusesATypesetFlagButNotTypesetProse) {
  for (const std::string line :
       {"\u2014fp16", "\u2013-fp16", "A=\u201c--fp16\u201d", "--seq-length\u00a08", "\u200b--fp16"})
    EXPECT_EQ(refusal("--sequence-parallel\n" + line),
              "line 2: a flag has a typographic dash or quote, or a no-break or zero-width space; "
              "retype it in ASCII");
  EXPECT_EQ(refusal("echo it\u2019s on \u2014 wait\npython t.py --fp16 # not \u2014bf16"),
            "accepted");
}

TEST(MegatronText, RefusesWhatOnlyRunningWouldTell) {
  EXPECT_EQ(refusal("\n--seq-length $(cat length)"),
            "line 2: --seq-length $(cat length) has a value that only running the script would "
            "give; give --seq");
  EXPECT_THAT(refusal("if [ \"$FAST\" = 1 ]; then\n A=--fp16\nfi\npython t.py $A"),
              HasSubstr("line 2: --fp16 depends on a branch of the script, which is not run"));
  EXPECT_THAT(refusal("N=2\nif grep -q x y; then\n N=4\nfi\npython t.py --micro-batch-size $N"),
              HasSubstr("depends on a branch"));
}

TEST(MegatronText, BranchesThatAgreeOrDoNotMatterAreFine) {
  const MegatronJob job =
      readMegatronArgs("A=(--bf16)\nif test -d x; then\n A+=(--seq-length 64 --mock-data)\nelse\n"
                       " A+=(--seq-length 64 --data-path $1)\nfi\npython t.py ${A[@]}");
  EXPECT_EQ(job.sequenceTokens, 64);
  EXPECT_THAT(job.unmodelled, IsEmpty());
}

TEST(MegatronText, RefusesBrokenText) {
  EXPECT_THAT(refusal("tensor parallel 8"), HasSubstr("it holds no flags"));
  EXPECT_THAT(refusal("A=\"--bf16\n"), HasSubstr("line 1: this \" is never closed"));
  EXPECT_THAT(refusal("A=(\n--bf16\n"), HasSubstr("line 1: the list A is never closed"));
  EXPECT_THAT(refusal("--seq-length"), HasSubstr("--seq-length has no value"));
  for (const char *value : {"0", "-1", "4k", "4 096", "99999999999999999999"})
    EXPECT_THAT(refusal(std::string("--seq-length ") + value),
                HasSubstr("is not valid; use one whole number from 1 to"));
  std::string doubling = "A=--bf16\n";
  for (int line = 0; line < 64; ++line)
    doubling += "A=\"$A $A\"\n";
  EXPECT_THAT(refusal(doubling), HasSubstr("the variables expand to more than the limit"));
}

TEST(MegatronRecipe, HasMegatronsDefaults) {
  const MegatronJob job = readMegatronArgs("--tensor-model-parallel-size 2 --fp16");
  EXPECT_EQ(job.recipe.sharding, Sharding::None);
  EXPECT_FALSE(job.recipe.isSequenceParallel);
  EXPECT_FALSE(job.recipe.overlapsDataParallel);
  EXPECT_FALSE(job.recipe.hasF32Gradients);
  EXPECT_FALSE(job.hasGlobalBatch || job.gpus || job.model);
}

TEST(MegatronRecipe, CountsGpusOnlyIfBothFactorsAreKnown) {
  EXPECT_EQ(readMegatronArgs("torchrun --nproc_per_node 8 --nnodes=4 train.py").gpus, 32);
  EXPECT_EQ(readMegatronArgs("torchrun --nproc-per-node 8 train.py").gpus, 8);
  EXPECT_THAT(refusal("torchrun --nproc_per_node 8 --nnodes $N t.py --bf16"),
              HasSubstr("; give --gpus"));
}

TEST(MegatronRecipe, ReadsInterleavedAndUnevenStages) {
  const ModelSpec model = loadModelSpec("llama-3.1-405b");
  const Recipe counted = readMegatronArgs("--pipeline-model-parallel-size 8 "
                                          "--num-layers-per-virtual-pipeline-stage 2 "
                                          "--account-for-embedding-in-pipeline-split "
                                          "--account-for-loss-in-pipeline-split",
                                          &model)
                             .recipe;
  EXPECT_EQ(counted.vpp, 8);
  EXPECT_TRUE(counted.countsEmbeddingAsLayer && counted.countsLossAsLayer);
  const Recipe spelled = readMegatronArgs("--pipeline-model-parallel-size 16 "
                                          "--pipeline-model-parallel-layout 'Et*3|(tt|)*29,m|L'")
                             .recipe;
  EXPECT_EQ(spelled.vpp, 2);
  std::vector<int64_t> chunks(32, 2);
  chunks[0] = 3;
  chunks[30] = chunks[31] = 0;
  EXPECT_EQ(spelled.chunkLayers, chunks);
}

TEST(MegatronRecipe, RefusesWhatMegatronWould) {
  EXPECT_THAT(refusal("--tp-comm-overlap"), HasSubstr("needs --sequence-parallel"));
  EXPECT_THAT(refusal("--fp16 --bf16"), HasSubstr("--fp16 contradicts --bf16"));
  EXPECT_THAT(refusal("--recompute-granularity most"), HasSubstr("use one of full, selective"));
}

TEST(MegatronRecipe, NamesWhatItDoesNotModel) {
  const std::string text = "python t.py --bf16 --lr 1e-4 --cpu-offloading-weights --save out "
                           "--next-years-flag 3 --seed 1 $MORE_ARGS";
  EXPECT_THAT(notModelledIn(text), ElementsAre("--cpu-offloading-weights", "--next-years-flag 3",
                                               "$MORE_ARGS (not in the text, and taken as empty)"));
  EXPECT_TRUE(readMegatronArgs(text).unmodelled.front().maySaveMemory);
}

TEST(MegatronRecipe, ReadsFp4AndOffloadedActivations) {
  const MegatronJob job = readMegatronArgs("--bf16 --fp4-format e2m1 --offload-modules expert_fc1 "
                                           "moe_act --fine-grained-activation-offloading");
  EXPECT_EQ(job.recipe.precision, Precision::Fp4);
  EXPECT_FALSE(job.recipe.hasFp8Parameters);
  EXPECT_EQ(listOffloaded(job.recipe.offloadedModules), "expert_fc1,moe_act");
  EXPECT_TRUE(job.unmodelled.empty());
  EXPECT_EQ(readMegatronArgs("--bf16 --cpu-offloading-num-layers 8").recipe.offloadedLayers, 8);
  const std::string config = "model:\n  seq_length: 8\n  cpu_offloading_num_layers: 8\n";
  EXPECT_EQ(readMegatronArgs(config + "  cpu_offloading: true").recipe.offloadedLayers, 8);
  EXPECT_EQ(readMegatronArgs(config + "  cpu_offloading: false").recipe.offloadedLayers, 0);
  EXPECT_EQ(readMegatronArgs(config + "mixed_precision: bf16_with_nvfp4_mixed").recipe.precision,
            Precision::Fp4);
  EXPECT_THAT(refusal("--bf16 --fp4-format e2m1 --fp8-format hybrid"), HasSubstr("contradicts"));
}

TEST(MegatronText, ATableOfAnotherKindOfModelIsInDoubt) {
  const std::string table = "  bf16 ..... True\n  bert_binary_head ..... True\n"
                            "  vision_pretraining ..... False\n  decoder_seq_length ..... None\n";
  EXPECT_TRUE(notModelledIn(table + "building GPT model ...").empty());
  for (const char *sign : {"  tokenizer_type ..... BertWordPieceLowerCase", "building T5 model ...",
                           "  decoder_seq_length ..... 128", "  freeze_ViT ..... False"}) {
    const std::vector<Unmodelled> doubts = readMegatronArgs(table + sign).unmodelled;
    ASSERT_EQ(doubts.size(), 1U) << sign;
    EXPECT_TRUE(doubts.front().mayAddMemory && doubts.front().mayChangeTime) << sign;
  }
}

TEST(MegatronText, SlurmsHeaderCountsTheGpus) {
  const auto gpusOf = [](const std::string &option, const std::string &launcher) {
    return readMegatronArgs("#SBATCH -N 2 " + option + "\n" + launcher + " pretrain_gpt.py --bf16")
        .gpus;
  };
  for (const char *option : {"--gres=gpu:4", "--gres gpu:h100:4,tmp:9", "--gpus-per-node=a100:4"})
    EXPECT_EQ(gpusOf(option, "srun python"), 8) << option;
  for (const std::string count : {"gpu", "$SLURM_GPUS_ON_NODE"})
    EXPECT_EQ(gpusOf("--gres=gpu:4", "srun torchrun --nnodes 2 --nproc_per_node " + count), 8);
  EXPECT_EQ(gpusOf("--gres=gpu:4", "srun torchrun --nnodes 2 --nproc_per_node 3"), 6);
  EXPECT_EQ(gpusOf("--gres=gpu:4", "srun -n 2 python"), std::nullopt);
  EXPECT_EQ(gpusOf("--gres=gpu:4", "python"), std::nullopt);
  EXPECT_EQ(gpusOf("# --gres=gpu:4", "srun python"), std::nullopt);
}

TEST(MegatronRecipe, ReadsWhatPeopleRunBesidesTheLayout) {
  const MegatronJob job = readMegatronArgs(
      "--bf16 --fp8-format hybrid --fp8-recipe blockwise --optimizer-cpu-offload "
      "--optimizer-offload-fraction 0.5 --use-precision-aware-optimizer --exp-avg-dtype bf16 "
      "--exp-avg-sq-dtype bf16 --recompute-granularity selective --recompute-modules mlp moe_act "
      "--mtp-num-layers 1 --cuda-graph-impl local --overlap-moe-expert-parallel-comm "
      "--tuner_type lora --lora_rank 16 --target_modules linear_qkv");
  Recipe expected = readMegatronArgs("--bf16").recipe;
  expected.precision = Precision::Fp8;
  expected.fp8Recipe = Fp8Recipe::Blockwise;
  expected.hasFp8Parameters = expected.hasF32Moments = false;
  expected.optimizerOffload = 0.5;
  expected.recompute = Recompute::Selective;
  expected.recomputedModules = {.coreAttention = false, .denseMlp = true, .expertActivation = true};
  expected.predictionLayers = 1;
  expected.usesCudaGraphs = expected.overlapsExperts = true;
  expected.lora = {.rank = 16, .adaptsMlp = false};
  EXPECT_EQ(job.recipe, expected);
  EXPECT_THAT(job.unmodelled, IsEmpty());
}

TEST(MegatronModel, MatchesTheSameModelFromItsConfig) {
  const std::string llama = " --swiglu --normalization RMSNorm --position-embedding-type rope "
                            "--untie-embeddings-and-output-weights --disable-bias-linear";
  const std::vector<std::pair<const char *, std::string>> models = {
      {"gpt2", "--num-layers 12 --hidden-size 768 --num-attention-heads 12 "
               "--max-position-embeddings 1024 --tokenizer-type GPT2BPETokenizer"},
      {"qwen3-32b", "--num-layers 64 --hidden-size 5120 --ffn-hidden-size 25600 --kv-channels 128 "
                    "--num-attention-heads 64 --group-query-attention --num-query-groups 8 "
                    "--qk-layernorm --vocab-size 151936" +
                        llama},
      {"deepseek-v3",
       "--num-layers 61 --hidden-size 7168 --ffn-hidden-size 18432 --num-attention-heads 128 "
       "--multi-latent-attention --q-lora-rank 1536 --kv-lora-rank 512 --qk-layernorm "
       "--num-experts 256 --moe-router-topk 8 --moe-ffn-hidden-size 2048 --vocab-size 129280 "
       "--moe-shared-expert-intermediate-size 2048 --moe-layer-freq ([0]*3+[1]*58) "
       "--moe-router-enable-expert-bias" +
           llama},
      {"gpt-oss-20b",
       "--num-layers 24 --hidden-size 2880 --ffn-hidden-size 2880 --num-attention-heads 64 "
       "--kv-channels 64 --group-query-attention --num-query-groups 8 --num-experts 32 "
       "--moe-router-topk 4 --quick-geglu --softmax-type learnable --window-size 127,0 "
       "--window-attn-skip-freq 2 --normalization RMSNorm --position-embedding-type yarn "
       "--untie-embeddings-and-output-weights --vocab-size 201088"}};
  for (const auto &[name, text] : models) {
    const ModelSpec known = loadModelSpec(name);
    EXPECT_EQ(countParameters(modelOf(text)), countParameters(known)) << name;
    EXPECT_EQ(modelOf(text).layers, known.layers) << name;
    EXPECT_THAT(notModelledIn(text + " --bf16", &known), IsEmpty()) << name;
  }
}

TEST(MegatronModel, SaysWhatItIgnoresOrAssumes) {
  const std::string text = "--bf16 --num-layers 2 --hidden-size 4096 --num-attention-heads 32 "
                           "--swiglu --num-query-groups 8";
  EXPECT_EQ(modelOf(text).kvHeads, 32);
  EXPECT_EQ(modelOf(text).intermediateSize, 10880);
  EXPECT_THAT(
      notModelledIn(text),
      ElementsAre("--num-query-groups 8 (Megatron ignores it without --group-query-attention)"));
  EXPECT_THAT(readMegatronArgs(text).assumptions, ElementsAre(HasSubstr("vocabulary has 50257")));
  const ModelSpec known = loadModelSpec("llama-3-8b");
  EXPECT_THAT(notModelledIn("--bf16 --num-layers 2 --hidden-size 4096", &known),
              ElementsAre("--num-layers 2 (llama-3-8b has 32)"));
}

} // namespace
} // namespace tpo::advisor
